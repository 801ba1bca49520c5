/* Where a run's tensors lie, as a key to the values that ONNX Runtime was given for them before. */
#include "module.h"

/* What the tensors of one run need besides. */
typedef struct needs {
    PyObject *imports;               /* a list of what must live until the run is over */
    PyObject *dma_bufs;              /* a list of the memories that need sync calls */
    berth_device *ordered;           /* whose default stream waits for their producers */
    const berth_py_memory *exported; /* any that a framework may be working on */
} needs;

static PyObject *describe_view(PyObject *name, const Py_buffer *view, int32_t type,
                               const berth_device *device, bool is_output) {
    const char *problem = NULL;
    if (!type)
        problem = "has a type of element that is not bool, an integer, float16, float32 or float64";
    else if (!PyBuffer_IsContiguous(view, 'C') || (uintptr_t)view->buf % (size_t)view->itemsize)
        problem = "must be contiguous and aligned to be used in place";
    else if (is_output && view->readonly)
        problem = "is read-only, so it cannot take an output";
    if (problem)
        return PyErr_Format(PyExc_ValueError, "%R %s", name, problem);
    return Py_BuildValue("ONnsNz", name, PyLong_FromVoidPtr(view->buf), view->len,
                         berth_element_describe(type)->name,
                         berth_py_tuple_of(view->shape, view->ndim),
                         berth_py_is_host(device) ? NULL : berth_device_name(device));
}

int32_t berth_py_buffer_type(const Py_buffer *view) {
    const char *format = view->format + strspn(view->format, "@=<");
    if (strlen(format) != 1)
        return 0;
    const char *kind = strchr("efd", *format)      ? "f"
                       : strchr("bhilqn", *format) ? "i"
                       : strchr("BHILQN", *format) ? "u"
                       : *format == '?'            ? "b"
                                                   : "";
    return berth_element_find(*kind, (size_t)view->itemsize);
}

static PyObject *describe_buffer(PyObject *name, PyObject *value, bool is_output) {
    if (!PyObject_CheckBuffer(value))
        return PyErr_Format(PyExc_TypeError, "%R must be a Tensor, a buffer or have DLPack, not %R",
                            name, Py_TYPE(value));
    /* The caller holds the value, and so its memory, until the run is over. */
    Py_buffer view;
    if (PyObject_GetBuffer(value, &view, PyBUF_RECORDS_RO) != 0)
        return NULL;
    PyObject *result = describe_view(name, &view, berth_py_buffer_type(&view), NULL, is_output);
    PyBuffer_Release(&view);
    return result;
}

static bool note_import(needs *run, PyObject *holder, berth_device *ordered) {
    if (ordered && run->ordered && run->ordered != ordered &&
        !berth_py_synchronize(run->ordered, BERTH_DEFAULT_STREAM))
        return false;
    run->ordered = ordered ? ordered : run->ordered;
    return PyList_Append(run->imports, holder) == 0;
}

static PyObject *describe_tensor(PyObject *name, PyObject *value, bool is_output, needs *run) {
    if (PyObject_TypeCheck(value, berth_py_tensor_type)) {
        berth_py_tensor *tensor = (berth_py_tensor *)value;
        Py_buffer view = berth_py_tensor_view(tensor);
        run->exported = tensor->owner->exported ? tensor->owner : run->exported;
        PyObject *owner = &tensor->owner->base;
        if (tensor->owner->dma_buf && !PySequence_Contains(run->dma_bufs, owner) &&
            PyList_Append(run->dma_bufs, owner) != 0)
            return NULL;
        return describe_view(name, &view, tensor->type, tensor->owner->device, is_output);
    }
    berth_py_array array;
    PyObject *holder = berth_py_dlpack_import(value, &array);
    PyObject *result = NULL;
    if (holder == Py_None)
        result = describe_buffer(name, value, is_output);
    else if (holder && note_import(run, holder, array.ordered))
        result = describe_view(name, &array.view, array.type, array.device, is_output);
    Py_XDECREF(holder);
    return result;
}

static PyObject *describe_all(PyObject *tensors, bool are_outputs, needs *run) {
    if (!PyDict_Check(tensors))
        return PyErr_Format(PyExc_TypeError, "the %s are a dict of names and tensors, not %R",
                            are_outputs ? "outputs" : "inputs", Py_TYPE(tensors));
    PyObject *result = PyTuple_New(PyDict_Size(tensors));
    PyObject *name = NULL;
    PyObject *value = NULL;
    for (Py_ssize_t at = 0, i = 0; result && PyDict_Next(tensors, &at, &name, &value); i++) {
        PyObject *one = describe_tensor(name, value, are_outputs, run);
        if (!one || PyTuple_SetItem(result, i, one) != 0)
            Py_CLEAR(result);
    }
    return result;
}

PyObject *berth_py_describe(PyObject *module, PyObject *arguments) {
    (void)module;
    PyObject *inputs = NULL;
    PyObject *outputs = NULL;
    PyObject *unordered = NULL;
    needs run = {0};
    if (!PyArg_UnpackTuple(arguments, "describe", 3, 3, &inputs, &outputs, &unordered) ||
        !(run.imports = PyList_New(0)))
        return NULL;
    run.dma_bufs = PyList_New(0);
    inputs = run.dma_bufs ? describe_all(inputs, false, &run) : NULL;
    outputs = inputs ? describe_all(outputs, true, &run) : NULL;
    bool ready = outputs &&
                 (!run.ordered || berth_py_synchronize(run.ordered, BERTH_DEFAULT_STREAM)) &&
                 (!run.exported || unordered != Py_True || berth_py_await_frameworks(run.exported));
    PyObject *result =
        ready ? Py_BuildValue("(OO)OO", inputs, outputs, run.imports, run.dma_bufs) : NULL;
    Py_XDECREF(inputs);
    Py_XDECREF(outputs);
    Py_DECREF(run.imports);
    Py_XDECREF(run.dma_bufs);
    return result;
}

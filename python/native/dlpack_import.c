/* Taking another library's array through DLPack, on the host or on a GPU. */
#include "dlpack.h"

#include <stdio.h>

/* Gives the GPU on whose streams a producer works, or NULL for the host's memory. */
static bool find_gpu(dlpack_device device, berth_device **gpu) {
    *gpu = NULL;
    if (device.type == DLPACK_CPU || device.type == DLPACK_CUDA_HOST ||
        device.type == DLPACK_ROCM_HOST)
        return true;
    if (device.type != DLPACK_CUDA && device.type != DLPACK_CUDA_MANAGED &&
        device.type != DLPACK_ROCM) {
        PyErr_Format(PyExc_BufferError, "DLPack's device type %d is not the host, CUDA or ROCm",
                     device.type);
        return false;
    }
    char name[32];
    (void)snprintf(name, sizeof name, "%s:%d", device.type == DLPACK_ROCM ? "hip" : "cuda",
                   device.id);
    return berth_py_check(berth_device_find(name, gpu));
}

/* The oldest producers do not tell, and are the host's. */
static bool ask_device(PyObject *value, dlpack_device *device) {
    *device = (dlpack_device){DLPACK_CPU, 0};
    if (!PyObject_HasAttrString(value, "__dlpack_device__"))
        return true;
    PyObject *pair = PyObject_CallMethod(value, "__dlpack_device__", NULL);
    bool told = pair && PyArg_Parse(pair, "(ii)", &device->type, &device->id);
    Py_XDECREF(pair);
    return told;
}

/* On a GPU the producer is asked to put its work before the default stream's, which DLPack numbers
 * 1 on CUDA and 0 on ROCm. */
static PyObject *ask_capsule(PyObject *value, dlpack_device device, bool on_gpu) {
    PyObject *method = PyObject_GetAttrString(value, "__dlpack__");
    PyObject *none = method ? PyTuple_New(0) : NULL;
    PyObject *keywords = !none    ? NULL
                         : on_gpu ? Py_BuildValue("{s(ii) si}", "max_version", 1, 0, "stream",
                                                  device.type != DLPACK_ROCM)
                                  : Py_BuildValue("{s(ii)}", "max_version", 1, 0);
    PyObject *capsule = keywords ? PyObject_Call(method, none, keywords) : NULL;
    if (keywords && !capsule && PyErr_ExceptionMatches(PyExc_TypeError)) {
        /* That is how a producer from before version 1 answers. */
        PyErr_Clear();
        if (PyDict_DelItemString(keywords, "max_version") == 0)
            capsule = PyObject_Call(method, none, keywords);
    }
    Py_XDECREF(keywords);
    Py_XDECREF(none);
    Py_XDECREF(method);
    return capsule;
}

/* Moves the tensor into a capsule of our own, whose end is the tensor's. */
static PyObject *take(PyObject *capsule) {
    bool versioned = PyCapsule_IsValid(capsule, DLPACK_VERSIONED);
    const char *used = versioned ? "used_" DLPACK_VERSIONED : "used_" DLPACK_UNVERSIONED;
    const char *name = used + strlen("used_");
    if (!PyCapsule_IsValid(capsule, name))
        return PyErr_Format(PyExc_BufferError, "__dlpack__ gave %R, not a fresh tensor", capsule);
    PyObject *own =
        PyCapsule_New(PyCapsule_GetPointer(capsule, name), name, berth_py_dlpack_delete);
    if (own)
        (void)PyCapsule_SetName(capsule, used);
    return own;
}

static bool read_layout(const dlpack_tensor *tensor, berth_py_array *array) {
    static const char kinds[] = DLPACK_KINDS;
    bool plain = tensor->code < strlen(kinds) && tensor->lanes == 1 && tensor->bits % 8 == 0;
    array->type = plain ? berth_element_find(kinds[tensor->code], tensor->bits / 8) : 0;
    Py_ssize_t item = Py_MAX(tensor->bits / 8, 1);
    Py_ssize_t size = item;
    bool valid = tensor->rank >= 0 && tensor->rank <= PyBUF_MAX_NDIM;
    for (int i = tensor->rank; valid && i-- > 0;) {
        array->shape[i] = tensor->shape[i];
        array->strides[i] = size;
        valid = tensor->shape[i] >= 0 && !__builtin_mul_overflow(size, tensor->shape[i], &size) &&
                !(tensor->strides &&
                  __builtin_mul_overflow(item, tensor->strides[i], &array->strides[i]));
    }
    array->view = (Py_buffer){.buf = (void *)((uintptr_t)tensor->data + tensor->byte_offset),
                              .len = size,
                              .itemsize = item,
                              .ndim = tensor->rank,
                              .shape = array->shape,
                              .strides = array->strides};
    /* An empty tensor has no address, but ONNX Runtime wants one. */
    static max_align_t nothing;
    array->view.buf = size == 0 ? &nothing : array->view.buf;
    if (!valid)
        PyErr_SetString(PyExc_BufferError, "a dimension or a stride is negative or too large");
    return valid;
}

static bool read_tensor(PyObject *capsule, berth_py_array *array) {
    const dlpack_versioned *versioned = NULL;
    if (PyCapsule_IsValid(capsule, DLPACK_VERSIONED))
        versioned = PyCapsule_GetPointer(capsule, DLPACK_VERSIONED);
    if (versioned && versioned->major != 1) {
        PyErr_Format(PyExc_BufferError, "DLPack's version is %u, not 1", versioned->major);
        return false;
    }
    const dlpack_tensor *tensor =
        versioned ? &versioned->tensor : PyCapsule_GetPointer(capsule, DLPACK_UNVERSIONED);
    if (!find_gpu(tensor->device, &array->ordered) || !read_layout(tensor, array))
        return false;
    array->device = tensor->device.type == DLPACK_CUDA_MANAGED ? NULL : array->ordered;
    /* An output that went to a copy would be lost. Before version 1, every tensor is writable. */
    array->view.readonly = versioned && versioned->flags & (DLPACK_READ_ONLY | DLPACK_IS_COPIED);
    return true;
}

PyObject *berth_py_dlpack_import(PyObject *value, berth_py_array *array) {
    dlpack_device device;
    berth_device *gpu = NULL;
    if (!PyObject_HasAttrString(value, "__dlpack__"))
        Py_RETURN_NONE;
    if (!ask_device(value, &device) || !find_gpu(device, &gpu))
        return NULL;
    /* CuPy's and JAX's arrays claim the buffer protocol on a GPU too, and then refuse it. */
    if (!gpu && PyObject_CheckBuffer(value))
        Py_RETURN_NONE;
    PyObject *capsule = ask_capsule(value, device, gpu != NULL);
    PyObject *own = capsule ? take(capsule) : NULL;
    Py_XDECREF(capsule);
    if (own && !read_tensor(own, array))
        Py_CLEAR(own);
    return own;
}

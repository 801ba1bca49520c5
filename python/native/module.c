#include "module.h"

PyTypeObject *berth_py_memory_type, *berth_py_tensor_type, *berth_py_image_type,
    *berth_py_semaphore_type, *berth_py_stream_type, *berth_py_client_type;

static PyObject *list_devices(PyObject *module, PyObject *unused) {
    (void)module, (void)unused;
    PyObject *names = PyList_New(0);
    for (size_t i = 0; names && berth_device_list(i); i++) {
        PyObject *name = PyUnicode_FromString(berth_device_list(i));
        if (!name || PyList_Append(names, name) != 0)
            Py_CLEAR(names);
        Py_XDECREF(name);
    }
    return names;
}

static PyMethodDef functions[] = {
    BERTH_PY_METHOD("devices", list_devices, METH_NOARGS,
                    "The names of the devices that are present."),
    BERTH_PY_METHOD(
        "describe", berth_py_describe, METH_VARARGS,
        "Where the inputs and the outputs of a run lie, and what keeps them there. Waits "
        "for their producers, and if `unordered`, for those they were exported to."),
    BERTH_PY_METHOD("planes_to_tensor", berth_py_planes_to_tensor, BERTH_PY_KEYWORDS,
                    "Image.to_tensor, from a format, a size and each plane's buffer and pitch."),
    {0},
};

static bool add_type(PyObject *module, PyType_Spec *spec, PyTypeObject **type) {
    *type = (PyTypeObject *)PyType_FromSpec(spec);
    return *type && PyModule_AddType(module, *type) == 0;
}

PyMODINIT_FUNC PyInit__berth(void);

PyMODINIT_FUNC PyInit__berth(void) {
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_berth", .m_size = -1,
                                     .m_methods = functions};
    PyObject *module = PyModule_Create(&definition);
    berth_py_failed_error = PyErr_NewExceptionWithDoc("onnxruntime_ep_berth.FailedError",
                                                      "The work that was waited for has failed.",
                                                      PyExc_RuntimeError, NULL);
    if (module && PyModule_AddObjectRef(module, "FailedError", berth_py_failed_error) == 0 &&
        PyModule_AddStringConstant(module, "version", BERTH_VERSION) == 0 &&
        berth_py_placement_add(module) &&
        add_type(module, &berth_py_memory_spec, &berth_py_memory_type) &&
        add_type(module, &berth_py_tensor_spec, &berth_py_tensor_type) &&
        add_type(module, &berth_py_image_spec, &berth_py_image_type) &&
        add_type(module, &berth_py_semaphore_spec, &berth_py_semaphore_type) &&
        add_type(module, &berth_py_stream_spec, &berth_py_stream_type) &&
        add_type(module, &berth_py_client_spec, &berth_py_client_type))
        return module;
    Py_XDECREF(module);
    return NULL;
}

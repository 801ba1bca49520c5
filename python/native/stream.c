#include "module.h"

static berth_py_stream *create(PyObject *type, PyObject *arguments, PyObject *keywords) {
    (void)type;
    static const char *const names[] = {"device", NULL};
    berth_device *device = NULL;
    if (!berth_py_check(berth_device_find("cpu-stream", &device)) ||
        !BERTH_PY_PARSE(arguments, keywords, "|O&:create", names, berth_py_to_device, &device))
        return NULL;
    berth_py_stream *self = (berth_py_stream *)PyType_GenericAlloc(berth_py_stream_type, 0);
    if (!self)
        return NULL;
    *self = (berth_py_stream){self->base, .device = device, .sessions = PyDict_New()};
    if (!self->sessions || !berth_py_check(berth_stream_create(device, &self->stream)))
        Py_CLEAR(self);
    return self;
}

static void destroy(berth_py_stream *self) {
    if (self->stream) {
        /* After a fork every call is refused, and the bridge is the parent's. */
        bool ours = berth_stream_synchronize(self->stream, 0) != BERTH_UNSUPPORTED;
        PyThreadState *thread = PyEval_SaveThread();
        berth_stream_release(self->stream);
        PyEval_RestoreThread(thread);
        berth_py_stream_release_runs(self, ours);
    }
    Py_XDECREF(self->sessions);
    berth_py_free(self);
}

static PyObject *queue_wait(berth_py_stream *self, PyObject *arguments, PyObject *keywords) {
    static const char *const names[] = {"semaphore", "value", "timeout", NULL};
    berth_py_semaphore *semaphore = NULL;
    berth_semaphore_point point = {0};
    uint64_t timeout_ns = BERTH_FOREVER;
    if (!BERTH_PY_PARSE(arguments, keywords, "O!O&|O&:wait", names, berth_py_semaphore_type,
                        &semaphore, berth_py_to_value, &point.value, berth_py_to_timeout,
                        &timeout_ns))
        return NULL;
    point.semaphore = semaphore->semaphore;
    return berth_py_result(berth_stream_wait(self->stream, &point, 1, timeout_ns));
}

static PyObject *queue_signal(berth_py_stream *self, PyObject *arguments, PyObject *keywords) {
    static const char *const names[] = {"semaphore", "value", NULL};
    berth_py_semaphore *semaphore = NULL;
    berth_semaphore_point point = {0};
    if (!BERTH_PY_PARSE(arguments, keywords, "O!O&:signal", names, berth_py_semaphore_type,
                        &semaphore, berth_py_to_value, &point.value))
        return NULL;
    point.semaphore = semaphore->semaphore;
    return berth_py_result(berth_stream_signal(self->stream, &point, 1));
}

static PyObject *queue_copy(berth_py_stream *self, PyObject *arguments, PyObject *keywords) {
    static const char *const names[] = {"to", "source", NULL};
    berth_py_tensor *to = NULL;
    berth_py_tensor *from = NULL;
    if (!BERTH_PY_PARSE(arguments, keywords, "O!O!:copy", names, berth_py_tensor_type, &to,
                        berth_py_tensor_type, &from))
        return NULL;
    if (!to->dense || !from->dense || to->type != from->type || to->size != from->size)
        return PyErr_Format(PyExc_ValueError, "%R and %R must be dense, and of one type and size",
                            to, from);
    return berth_py_result(berth_stream_copy(self->stream, to->owner->memory, to->offset,
                                             from->owner->memory, from->offset, (size_t)to->size));
}

static berth_status synchronize_once(void *stream, uint64_t timeout_ns) {
    return berth_stream_synchronize(stream, timeout_ns);
}

static PyObject *synchronize(berth_py_stream *self, PyObject *arguments, PyObject *keywords) {
    static const char *const names[] = {"timeout", NULL};
    uint64_t timeout_ns = BERTH_FOREVER;
    if (!BERTH_PY_PARSE(arguments, keywords, "|O&:synchronize", names, berth_py_to_timeout,
                        &timeout_ns))
        return NULL;
    uint64_t runs = self->runs;
    bool finished = berth_py_wait(synchronize_once, self->stream, BERTH_TIMEOUT, timeout_ns);
    /* Unless another thread has queued a run meanwhile. */
    if ((finished || PyErr_ExceptionMatches(berth_py_failed_error)) && runs == self->runs &&
        !self->in_run)
        berth_py_stream_release_runs(self, !finished);
    return finished ? Py_NewRef(Py_None) : NULL;
}

static PyObject *get_device(berth_py_stream *self, void *unused) {
    (void)unused;
    return PyUnicode_FromString(berth_device_name(self->device));
}

static PyMethodDef methods[] = {
    BERTH_PY_METHOD("create", create, BERTH_PY_KEYWORDS | METH_CLASS, "A new queue on a device."),
    BERTH_PY_METHOD("wait", queue_wait, BERTH_PY_KEYWORDS, "Queues a wait."),
    BERTH_PY_METHOD("signal", queue_signal, BERTH_PY_KEYWORDS, "Queues a signal."),
    BERTH_PY_METHOD("copy", queue_copy, BERTH_PY_KEYWORDS, "Queues a copy between two tensors."),
    BERTH_PY_METHOD("synchronize", synchronize, BERTH_PY_KEYWORDS,
                    "Waits for all that is queued. Raises FailedError, once, if any of it failed."),
    BERTH_PY_METHOD("_run", berth_py_stream_run, METH_VARARGS, "Queues a session's run."),
    {0},
};

static PyGetSetDef attributes[] = {{"device", .get = (getter)get_device}, {0}};

PyType_Spec berth_py_stream_spec = {
    "onnxruntime_ep_berth.Stream",
    sizeof(berth_py_stream),
    .flags = BERTH_PY_SEALED,
    .slots = (PyType_Slot[]){{Py_tp_doc, "A queue whose work runs in order while Python goes on."},
                             {Py_tp_dealloc, destroy},
                             {Py_tp_methods, methods},
                             {Py_tp_getset, attributes},
                             {0}},
};

#include "module.h"

_Static_assert((int)BERTH_TIMELINE == (int)BERTH_SEMAPHORE_TIMELINE_FD &&
                   (int)BERTH_BINARY == (int)BERTH_SEMAPHORE_BINARY_FD &&
                   (int)BERTH_KEYED_MUTEX == (int)BERTH_SEMAPHORE_KEYED_MUTEX_FD,
               "one word names both a kind and the type of its handle");
#define KINDS BERTH_SEMAPHORE_KIND_NAMES "|sync-file"

bool berth_py_gpu_may_wait;

static berth_py_semaphore *allocate(void) {
    berth_py_semaphore *self =
        (berth_py_semaphore *)PyType_GenericAlloc(berth_py_semaphore_type, 0);
    if (self)
        *self = (berth_py_semaphore){self->base, .handle = -1, .type = BERTH_SEMAPHORE_TIMELINE_FD};
    return self;
}

static void destroy(berth_py_semaphore *self) {
    berth_semaphore_release(self->semaphore);
    berth_handle_close(self->handle);
    berth_py_free(self);
}

static berth_py_semaphore *create(PyObject *type, PyObject *arguments, PyObject *keywords) {
    (void)type;
    static const char *const names[] = {"kind", NULL};
    const char *kind = NULL;
    berth_py_semaphore *self = allocate();
    if (self && !(BERTH_PY_PARSE(arguments, keywords, "|s:create", names, &kind) &&
                  berth_py_choose("kind", BERTH_SEMAPHORE_KIND_NAMES, kind, &self->type) &&
                  berth_py_check(
                      berth_semaphore_create((berth_semaphore_kind)self->type, &self->semaphore))))
        Py_CLEAR(self);
    return self;
}

static bool import(berth_py_semaphore *self, PyObject *arguments, PyObject *keywords) {
    static const char *const names[] = {"fd", "kind", "device", NULL};
    berth_semaphore_desc desc = {.struct_size = sizeof desc};
    const char *kind = NULL;
    if (!BERTH_PY_PARSE(arguments, keywords, "O&|sO&:from_fd", names, berth_py_to_handle,
                        &desc.handle, &kind, berth_py_to_device, &self->device) ||
        !berth_py_choose("kind", KINDS, kind, &self->type))
        return false;
    desc.type = self->type;
    berth_py_gpu_may_wait |= !berth_py_is_host(self->device);
    return berth_py_check(berth_semaphore_import(self->device, &desc, &self->semaphore)) &&
           berth_py_duplicate(desc.handle, &self->handle);
}

static berth_py_semaphore *from_fd(PyObject *type, PyObject *arguments, PyObject *keywords) {
    (void)type;
    berth_py_semaphore *self = allocate();
    if (self && !import(self, arguments, keywords))
        Py_CLEAR(self);
    return self;
}

static PyObject *get_fileno(berth_py_semaphore *self, PyObject *unused) {
    (void)unused;
    if (self->handle < 0 && !berth_py_check(berth_semaphore_export(self->semaphore, &self->handle)))
        return NULL;
    return PyLong_FromSsize_t(self->handle);
}

static berth_status wait_once(void *point, uint64_t timeout_ns) {
    return berth_semaphore_wait_all(point, 1, timeout_ns);
}

/* A timeline has no value that goes without saying. */
static bool read_value(const berth_py_semaphore *self, PyObject *given, uint64_t *value) {
    if (given)
        return berth_py_to_value(given, value);
    if (self->type == BERTH_SEMAPHORE_TIMELINE_FD)
        PyErr_SetString(PyExc_TypeError, "a timeline needs a value");
    return self->type != BERTH_SEMAPHORE_TIMELINE_FD;
}

static PyObject *wait_for(berth_py_semaphore *self, PyObject *arguments, PyObject *keywords) {
    static const char *const names[] = {"value", "timeout", NULL};
    PyObject *value = NULL;
    berth_semaphore_point point = {self->semaphore, 0};
    uint64_t timeout_ns = BERTH_FOREVER;
    if (!BERTH_PY_PARSE(arguments, keywords, "|OO&:wait", names, &value, berth_py_to_timeout,
                        &timeout_ns) ||
        !read_value(self, value, &point.value) ||
        !berth_py_wait(wait_once, &point, BERTH_TIMEOUT, timeout_ns))
        return NULL;
    Py_RETURN_NONE;
}

static PyObject *signal_with(berth_py_semaphore *self, PyObject *arguments, PyObject *keywords) {
    static const char *const names[] = {"value", NULL};
    PyObject *given = NULL;
    uint64_t value = 0;
    if (!BERTH_PY_PARSE(arguments, keywords, "|O:signal", names, &given) ||
        !read_value(self, given, &value))
        return NULL;
    return berth_py_result(berth_semaphore_signal(self->semaphore, value));
}

static PyObject *fail(berth_py_semaphore *self, PyObject *reason) {
    const char *text = PyUnicode_AsUTF8AndSize(reason, NULL);
    return text ? berth_py_result(berth_semaphore_fail(self->semaphore, text)) : NULL;
}

static PyObject *get_value(berth_py_semaphore *self, void *unused) {
    (void)unused;
    uint64_t value = 0;
    if (!berth_py_check(berth_semaphore_value(self->semaphore, &value)))
        return NULL;
    return PyLong_FromUnsignedLongLong(value);
}

static PyObject *get_import_options(berth_py_semaphore *self, void *unused) {
    (void)unused;
    return Py_BuildValue("{sN ss}", "kind", berth_py_name_of(KINDS, self->type), "device",
                         berth_device_name(self->device));
}

static PyMethodDef methods[] = {
    BERTH_PY_METHOD("create", create, BERTH_PY_KEYWORDS | METH_CLASS,
                    "A semaphore that can be shared, and works on every device."),
    BERTH_PY_METHOD("from_fd", from_fd, BERTH_PY_KEYWORDS | METH_CLASS,
                    "Imports a semaphore. The caller keeps its descriptor."),
    BERTH_PY_METHOD("fileno", get_fileno, METH_NOARGS, "A descriptor, which stays this object's."),
    BERTH_PY_METHOD("wait", wait_for, BERTH_PY_KEYWORDS, "Raises TimeoutError or FailedError."),
    BERTH_PY_METHOD("signal", signal_with, BERTH_PY_KEYWORDS, "Ends the waits for that value."),
    BERTH_PY_METHOD("fail", fail, METH_O,
                    "Ends every later wait with FailedError and this reason."),
    {0},
};

static PyGetSetDef attributes[] = {
    {"value", .get = (getter)get_value},
    {"_import_options", .get = (getter)get_import_options},
    {0},
};

PyType_Spec berth_py_semaphore_spec = {
    "onnxruntime_ep_berth.Semaphore",
    sizeof(berth_py_semaphore),
    .flags = BERTH_PY_SEALED,
    .slots = (PyType_Slot[]){{Py_tp_doc, "Orders work between processes and APIs."},
                             {Py_tp_dealloc, destroy},
                             {Py_tp_methods, methods},
                             {Py_tp_getset, attributes},
                             {0}},
};

#include "module.h"

#include <linux/magic.h>
#include <sys/vfs.h>

bool berth_py_is_host(const berth_device *device) {
    return strncmp(berth_device_name(device), "cpu", strlen("cpu")) == 0;
}

bool berth_py_check_host(const berth_py_memory *memory) {
    if (berth_py_is_host(memory->device))
        return true;
    PyErr_Format(PyExc_BufferError, "the memory is on %s: reach it through DLPack",
                 berth_device_name(memory->device));
    return false;
}

bool berth_py_synchronize(berth_device *device, berth_device_streams streams) {
    PyThreadState *thread = PyEval_SaveThread();
    berth_status status = berth_device_synchronize(device, streams);
    PyEval_RestoreThread(thread);
    return berth_py_check(status);
}

bool berth_py_await_frameworks(const berth_py_memory *memory) {
    return !memory->exported || berth_py_synchronize(memory->device, BERTH_ALL_STREAMS);
}

berth_py_memory *berth_py_memory_wrap(berth_memory *memory, berth_device *device) {
    berth_py_memory *self = (berth_py_memory *)PyType_GenericAlloc(berth_py_memory_type, 0);
    if (!self) {
        berth_memory_release(memory);
        return NULL;
    }
    bool raw = berth_device_exports_memory(device, BERTH_MEMORY_RAW_FD);
    *self = (berth_py_memory){self->base, memory, device, -1,
                              .type = raw ? BERTH_MEMORY_RAW_FD : BERTH_MEMORY_OPAQUE_FD};
    return self;
}

static void destroy(berth_py_memory *self) {
    berth_memory_release(self->memory);
    berth_handle_close(self->handle);
    berth_py_free(self);
}

static berth_py_memory *create(PyObject *type, PyObject *arguments, PyObject *keywords) {
    (void)type;
    static const char *const names[] = {"size", "device", NULL};
    size_t size = 0;
    berth_device *device = NULL;
    berth_memory *memory = NULL;
    if (!BERTH_PY_PARSE(arguments, keywords, "O&|O&:create", names, berth_py_to_size, &size,
                        berth_py_to_device, &device) ||
        !berth_py_check(berth_memory_create(device, size, &memory)))
        return NULL;
    return berth_py_memory_wrap(memory, device);
}

static berth_py_memory *from_fd(PyObject *type, PyObject *arguments, PyObject *keywords) {
    (void)type;
    static const char *const names[] = {"fd",        "size",   "device",    "handle_type",
                                        "read_only", "sealed", "dedicated", NULL};
    berth_memory_desc desc = {sizeof desc, .type = BERTH_MEMORY_OPAQUE_FD};
    berth_device *device = NULL;
    const char *handle_type = NULL;
    int read_only = 0;
    int sealed = 0;
    int dedicated = 0;
    if (!BERTH_PY_PARSE(arguments, keywords, "O&|O&O&$sppp:from_fd", names, berth_py_to_handle,
                        &desc.handle, berth_py_to_size, &desc.size, berth_py_to_device, &device,
                        &handle_type, &read_only, &sealed, &dedicated) ||
        !berth_py_choose("handle_type", "|opaque-fd|raw-fd|dma-buf", handle_type, &desc.type))
        return NULL;
    desc.flags = (read_only ? BERTH_MEMORY_READ_ONLY : 0) | (sealed ? BERTH_MEMORY_SEALED : 0) |
                 (dedicated ? BERTH_MEMORY_DEDICATED : 0);
    berth_memory *memory = NULL;
    if (!berth_py_check(berth_memory_import(device, &desc, &memory)))
        return NULL;
    berth_py_memory *self = berth_py_memory_wrap(memory, device);
    if (!self)
        return NULL;
    self->type = desc.type;
    self->flags = desc.flags;
    struct statfs system;
    self->dma_buf = berth_py_is_host(device) && fstatfs((int)desc.handle, &system) == 0 &&
                    system.f_type == DMA_BUF_MAGIC;
    if (!berth_py_duplicate(desc.handle, &self->handle))
        Py_CLEAR(self);
    return self;
}

static PyObject *get_fileno(berth_py_memory *self, PyObject *unused) {
    (void)unused;
    if (self->handle < 0 &&
        !berth_py_check(berth_memory_export(self->memory, self->type, &self->handle)))
        return NULL;
    return PyLong_FromSsize_t(self->handle);
}

berth_status berth_py_access(const berth_memory *memory, bool write, bool begin) {
    return (begin ? berth_memory_begin_access : berth_memory_end_access)(memory, write);
}

static PyObject *access_memory(berth_py_memory *self, PyObject *begin) {
    PyThreadState *thread = PyEval_SaveThread();
    berth_status status =
        berth_py_access(self->memory, !(self->flags & BERTH_MEMORY_READ_ONLY), begin == Py_True);
    PyEval_RestoreThread(thread);
    return berth_py_result(status);
}

static PyObject *get_size(berth_py_memory *self, void *unused) {
    (void)unused;
    return PyLong_FromSize_t(berth_memory_size(self->memory));
}

static PyObject *get_device(berth_py_memory *self, void *unused) {
    (void)unused;
    return PyUnicode_FromString(berth_device_name(self->device));
}

static PyObject *get_import_options(berth_py_memory *self, void *unused) {
    (void)unused;
    return Py_BuildValue("{sn ss sN sN sN}", "size", (Py_ssize_t)berth_memory_size(self->memory),
                         "device", berth_device_name(self->device), "handle_type",
                         berth_py_name_of(BERTH_MEMORY_TYPE_NAMES, self->type), "read_only",
                         PyBool_FromLong(self->flags & BERTH_MEMORY_READ_ONLY), "dedicated",
                         PyBool_FromLong(self->flags & BERTH_MEMORY_DEDICATED));
}

static int get_buffer(berth_py_memory *self, Py_buffer *view, int flags) {
    view->obj = NULL;
    if (!berth_py_check_host(self))
        return -1;
    return PyBuffer_FillInfo(view, &self->base, berth_memory_data(self->memory),
                             (Py_ssize_t)berth_memory_size(self->memory),
                             (self->flags & BERTH_MEMORY_READ_ONLY) != 0, flags);
}

static PyMethodDef methods[] = {
    BERTH_PY_METHOD("create", create, BERTH_PY_KEYWORDS | METH_CLASS,
                    "Zeroed memory that can be shared."),
    BERTH_PY_METHOD("from_fd", from_fd, BERTH_PY_KEYWORDS | METH_CLASS,
                    "Imports memory. The caller keeps its descriptor."),
    BERTH_PY_METHOD("fileno", get_fileno, METH_NOARGS, "A descriptor, which stays this object's."),
    BERTH_PY_METHOD("tensor", berth_py_memory_tensor, BERTH_PY_KEYWORDS, "A view as a tensor."),
    BERTH_PY_METHOD("image", berth_py_memory_image, BERTH_PY_KEYWORDS, "A view as an image."),
    BERTH_PY_METHOD("_access", access_memory, METH_O, "Begins or ends the host's access."),
    {0},
};

static PyGetSetDef attributes[] = {
    {"size", .get = (getter)get_size},
    {"device", .get = (getter)get_device},
    {"_import_options", .get = (getter)get_import_options},
    {0},
};

PyType_Spec berth_py_memory_spec = {
    "onnxruntime_ep_berth.Memory",
    sizeof(berth_py_memory),
    .flags = BERTH_PY_SEALED,
    .slots = (PyType_Slot[]){{Py_tp_doc, "Memory that is shared with another process or API."},
                             {Py_tp_dealloc, destroy},
                             {Py_tp_methods, methods},
                             {Py_tp_getset, attributes},
                             {Py_bf_getbuffer, get_buffer},
                             {0}},
};

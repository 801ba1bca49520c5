/* Exporting a tensor, or a copy of it, through DLPack. */
#include "dlpack.h"

/* It holds no Python object, so that any thread may delete it. */
typedef struct exported_tensor {
    dlpack_unversioned unversioned;
    dlpack_versioned versioned;
    berth_memory *memory;
    void *host_copy;
    int64_t shape[BERTH_MAX_TENSOR_RANK], strides[BERTH_MAX_TENSOR_RANK];
} exported_tensor;

static void free_export(exported_tensor *self) {
    berth_memory_release(self->memory);
    free(self->host_copy);
    free(self);
}

static void delete_unversioned(dlpack_unversioned *managed) {
    free_export(managed->context);
}

static void delete_versioned(dlpack_versioned *managed) {
    free_export(managed->context);
}

void berth_py_dlpack_delete(PyObject *capsule) {
    /* Another library's deleter may run Python, while an exception is on its way. */
    PyObject *error[3];
    PyErr_Fetch(&error[0], &error[1], &error[2]);
    if (PyCapsule_IsValid(capsule, DLPACK_UNVERSIONED)) {
        dlpack_unversioned *managed = PyCapsule_GetPointer(capsule, DLPACK_UNVERSIONED);
        if (managed->deleter)
            managed->deleter(managed);
    } else if (PyCapsule_IsValid(capsule, DLPACK_VERSIONED)) {
        dlpack_versioned *managed = PyCapsule_GetPointer(capsule, DLPACK_VERSIONED);
        if (managed->deleter)
            managed->deleter(managed);
    }
    PyErr_Restore(error[0], error[1], error[2]);
}

static dlpack_device locate(const berth_py_tensor *tensor) {
    const char *name = berth_device_name(tensor->owner->device);
    const char *ordinal = strchr(name, ':');
    if (berth_py_is_host(tensor->owner->device) || !ordinal)
        return (dlpack_device){DLPACK_CPU, 0};
    return (dlpack_device){strncmp(name, "cuda", 4) == 0 ? DLPACK_CUDA : DLPACK_ROCM,
                           (int32_t)strtol(ordinal + 1, NULL, 10)};
}

PyObject *berth_py_dlpack_device(berth_py_tensor *self, PyObject *unused) {
    (void)unused;
    dlpack_device device = locate(self);
    return Py_BuildValue("ii", device.type, device.id);
}

/* Copies all the bytes that a tensor on a GPU spans. */
static bool copy_extent(const berth_py_tensor *tensor, berth_memory *to) {
    if (!berth_py_await_frameworks(tensor->owner))
        return false;
    PyThreadState *thread = PyEval_SaveThread();
    berth_stream *stream = NULL;
    berth_status status = berth_stream_create(tensor->owner->device, &stream);
    if (status == BERTH_OK)
        status = berth_stream_copy(stream, to, 0, tensor->owner->memory, tensor->offset,
                                   (size_t)tensor->extent);
    if (status == BERTH_OK)
        status = berth_stream_synchronize(stream, BERTH_FOREVER);
    berth_stream_release(stream);
    PyEval_RestoreThread(thread);
    return berth_py_check(status);
}

/* Each of these three gives the export its elements, and returns their address. */

static void *share(exported_tensor *self, berth_py_tensor *tensor) {
    tensor->owner->exported = !berth_py_is_host(tensor->owner->device);
    berth_memory_retain(self->memory = tensor->owner->memory);
    return berth_py_tensor_data(tensor);
}

static void *copy_on_gpu(exported_tensor *self, berth_py_tensor *tensor) {
    size_t size = (size_t)Py_MAX(tensor->extent, 1);
    bool done = berth_py_check(berth_memory_create(tensor->owner->device, size, &self->memory)) &&
                copy_extent(tensor, self->memory);
    return done ? berth_memory_data(self->memory) : NULL;
}

static bool download(const berth_py_tensor *tensor, berth_memory **host) {
    berth_memory_desc desc = {sizeof desc, BERTH_MEMORY_RAW_FD, .handle = -1};
    berth_memory *on_gpu = NULL;
    bool done =
        berth_py_check(berth_memory_create(NULL, (size_t)Py_MAX(tensor->extent, 1), host)) &&
        berth_py_check(berth_memory_export(*host, desc.type, &desc.handle)) &&
        berth_py_check(berth_memory_import(tensor->owner->device, &desc, &on_gpu)) &&
        copy_extent(tensor, on_gpu);
    berth_memory_release(on_gpu);
    berth_handle_close(desc.handle);
    return done;
}

/* The copy is dense, and on the heap: shared memory would cost a descriptor for each. */
static void *copy_to_host(exported_tensor *self, berth_py_tensor *tensor) {
    self->host_copy = malloc((size_t)Py_MAX(tensor->size, 1));
    if (!self->host_copy)
        return PyErr_NoMemory();
    int64_t stride = 1;
    for (int i = tensor->rank; i-- > 0; stride *= Py_MAX(self->shape[i], 1))
        self->strides[i] = stride;
    Py_buffer view = berth_py_tensor_view(tensor);
    berth_memory *staging = NULL;
    bool done = berth_py_is_host(tensor->owner->device) || download(tensor, &staging);
    const berth_memory *source = staging ? staging : tensor->owner->memory;
    view.buf = staging ? berth_memory_data(staging) : view.buf;
    done = done && berth_py_check(berth_memory_begin_access(source, false));
    if (done) {
        done = PyBuffer_ToContiguous(self->host_copy, &view, view.len, 'C') == 0;
        done = berth_py_check(berth_memory_end_access(source, false)) && done;
    }
    berth_memory_release(staging);
    return done ? self->host_copy : NULL;
}

static exported_tensor *create_export(berth_py_tensor *tensor, dlpack_device device,
                                      uint64_t flags) {
    exported_tensor *self = calloc(1, sizeof *self);
    if (!self)
        return (exported_tensor *)PyErr_NoMemory();
    const berth_element_info *element = berth_element_describe(tensor->type);
    for (int i = 0; i < tensor->rank; i++) {
        self->shape[i] = tensor->shape[i];
        self->strides[i] = (int64_t)berth_elements_in(tensor->type, (size_t)tensor->strides[i]);
    }
    static const char kinds[] = DLPACK_KINDS;
    dlpack_tensor described = {
        .data = !(flags & DLPACK_IS_COPIED) ? share(self, tensor)
                : device.type == DLPACK_CPU ? copy_to_host(self, tensor)
                                            : copy_on_gpu(self, tensor),
        .device = device,
        .rank = tensor->rank,
        .code = (uint8_t)(strchr(kinds, element->kind) - kinds),
        .bits = (uint8_t)(8 * element->size),
        .lanes = 1,
        .shape = self->shape,
        .strides = self->strides,
    };
    self->unversioned = (dlpack_unversioned){described, self, delete_unversioned};
    self->versioned = (dlpack_versioned){1, 0, self, delete_versioned, flags, described};
    if (described.data)
        return self;
    free_export(self);
    return NULL;
}

PyObject *berth_py_dlpack(berth_py_tensor *self, PyObject *arguments, PyObject *keywords) {
    static const char *const names[] = {"stream", "max_version", "dl_device", "copy", NULL};
    /* The consumer's stream has nothing to wait for: a call with no stream has finished when it
     * returns, and queued work is ordered by its caller's semaphores. */
    PyObject *stream = Py_None;
    PyObject *version = Py_None;
    PyObject *device = Py_None;
    PyObject *copy = Py_None;
    int major = 0;
    int copied = 0;
    dlpack_device own = locate(self);
    dlpack_device asked = own;
    if (!BERTH_PY_PARSE(arguments, keywords, "|$OOOO:__dlpack__", names, &stream, &version, &device,
                        &copy) ||
        (version != Py_None && !PyArg_Parse(version, "(ii)", &major, &(int){0})) ||
        (device != Py_None && !PyArg_Parse(device, "(ii)", &asked.type, &asked.id)) ||
        !PyArg_Parse(copy, "p", &copied))
        return NULL;
    bool moves = asked.type != own.type || asked.id != own.id;
    if (moves && (asked.type != DLPACK_CPU || (copy != Py_None && !copied)))
        return PyErr_Format(
            PyExc_BufferError,
            "%R can be shared only where it lies, and copied only there or to the host", self);
    uint64_t flags = moves || copied                               ? DLPACK_IS_COPIED
                     : self->owner->flags & BERTH_MEMORY_READ_ONLY ? DLPACK_READ_ONLY
                                                                   : 0;
    if (major < 1 && flags == DLPACK_READ_ONLY)
        return PyErr_Format(PyExc_BufferError, "DLPack before 1.0 cannot share read-only memory");
    exported_tensor *made = create_export(self, asked, flags);
    if (!made)
        return NULL;
    PyObject *capsule =
        major < 1 ? PyCapsule_New(&made->unversioned, DLPACK_UNVERSIONED, berth_py_dlpack_delete)
                  : PyCapsule_New(&made->versioned, DLPACK_VERSIONED, berth_py_dlpack_delete);
    if (!capsule)
        free_export(made);
    return capsule;
}

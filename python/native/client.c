#include "module.h"

#include <structmember.h>

typedef struct client {
    PyObject base;
    berth_client *client;
    berth_py_memory *ring;
    PyObject *inputs, *outputs; /* tuples of name, dtype and shape */
    Py_ssize_t pending;
    bool waiting;
} client;

typedef struct connection {
    const char *path;
    berth_client_desc desc;
    berth_client **client;
} connection;

static berth_status connect_once(void *argument, uint64_t timeout_ns) {
    connection *attempt = argument;
    return berth_client_connect(attempt->path, &attempt->desc, timeout_ns, attempt->client);
}

static PyObject *declare(const berth_client *from,
                         const berth_tensor_info *(*at)(const berth_client *, size_t)) {
    Py_ssize_t count = 0;
    while (at(from, (size_t)count))
        count++;
    PyObject *all = PyTuple_New(count);
    for (Py_ssize_t i = 0; all && i < count; i++) {
        const berth_tensor_info *tensor = at(from, (size_t)i);
        PyObject *one = Py_BuildValue(
            "ssN", tensor->name, berth_element_describe(tensor->type)->name,
            tensor->rank < 0 ? Py_NewRef(Py_None) : berth_py_tuple_of(tensor->dims, tensor->rank));
        if (!one || PyTuple_SetItem(all, i, one) != 0)
            Py_CLEAR(all);
    }
    return all;
}

static bool open_client(client *self, PyObject *arguments, PyObject *keywords) {
    static const char *const names[] = {
        "path", "wait", "slots", "input_capacity", "output_capacity", NULL};
    connection attempt = {.desc.struct_size = sizeof attempt.desc, .client = &self->client};
    PyObject *path = NULL;
    uint64_t timeout_ns = 0;
    if (!BERTH_PY_PARSE(arguments, keywords, "O&|$O&O&O&O&:connect", names, PyUnicode_FSConverter,
                        &path, berth_py_to_timeout, &timeout_ns, berth_py_to_size,
                        &attempt.desc.slots, berth_py_to_size, &attempt.desc.input_capacity,
                        berth_py_to_size, &attempt.desc.output_capacity))
        return false;
    attempt.path = PyBytes_AsString(path);
    bool connected = berth_py_wait(connect_once, &attempt, BERTH_DISCONNECTED, timeout_ns);
    Py_DECREF(path);
    if (!connected)
        return false;
    berth_memory_retain(berth_client_memory(self->client));
    return (self->ring = berth_py_memory_wrap(berth_client_memory(self->client), NULL)) &&
           (self->inputs = declare(self->client, berth_client_input)) &&
           (self->outputs = declare(self->client, berth_client_output));
}

static client *create(PyTypeObject *type, PyObject *arguments, PyObject *keywords) {
    client *self = (client *)PyType_GenericAlloc(type, 0);
    if (self && !open_client(self, arguments, keywords))
        Py_CLEAR(self);
    return self;
}

static bool check_idle(const client *self) {
    if (self->waiting)
        PyErr_SetString(PyExc_RuntimeError, "another thread is waiting on this client");
    return !self->waiting;
}

static bool check_usable(const client *self) {
    if (!self->client)
        PyErr_SetString(PyExc_ValueError, "the client is closed");
    return self->client && check_idle(self);
}

static void release(client *self) {
    berth_client_release(self->client);
    self->client = NULL;
    Py_CLEAR(self->ring);
}

static PyObject *close_client(client *self, PyObject *unused) {
    (void)unused;
    if (!check_idle(self))
        return NULL;
    release(self);
    Py_RETURN_NONE;
}

static void destroy(client *self) {
    release(self);
    Py_XDECREF(self->inputs);
    Py_XDECREF(self->outputs);
    berth_py_free(self);
}

static bool find_input(const client *self, const char *name, size_t *index) {
    if (!check_usable(self))
        return false;
    for (*index = 0; berth_client_input(self->client, *index); ++*index)
        if (strcmp(berth_client_input(self->client, *index)->name, name) == 0)
            return true;
    PyErr_Format(PyExc_ValueError, "there is no input '%s'; the model takes %R", name,
                 self->inputs);
    return false;
}

static PyObject *view(const client *self, void *data, int32_t type, int rank, const int64_t *dims) {
    size_t offset = (size_t)((char *)data - (char *)berth_memory_data(self->ring->memory));
    return berth_py_tensor_new(self->ring, offset, type, rank, dims, NULL);
}

static PyObject *put_tensor(client *self, PyObject *arguments, PyObject *keywords) {
    static const char *const names[] = {"name", "shape", NULL};
    const char *name = NULL;
    PyObject *shape = Py_None;
    int64_t dims[BERTH_MAX_TENSOR_RANK];
    int rank = 0;
    size_t index = 0;
    void *data = NULL;
    if (!BERTH_PY_PARSE(arguments, keywords, "s|O:tensor", names, &name, &shape) ||
        (shape != Py_None && !berth_py_read_dims(shape, dims, &rank)) ||
        !find_input(self, name, &index) ||
        !berth_py_check(berth_client_tensor(self->client, index, shape != Py_None ? dims : NULL,
                                            (size_t)rank, &data)))
        return NULL;
    const berth_tensor_info *declared = berth_client_input(self->client, index);
    return shape != Py_None ? view(self, data, declared->type, rank, dims)
                            : view(self, data, declared->type, declared->rank, declared->dims);
}

static PyObject *put_frame(client *self, PyObject *arguments, PyObject *keywords) {
    static const char *const names[] = {"name",  "format", "width", "height",
                                        "pitch", "planes", "size",  NULL};
    berth_frame_desc desc;
    berth_image_desc image = {.struct_size = sizeof image};
    berth_plane_layout layouts[BERTH_PY_MAX_LAYOUTS];
    const char *name = NULL;
    const char *format = NULL;
    size_t pitch = 0;
    PyObject *planes = Py_None;
    PyObject *sides = Py_None;
    size_t index = 0;
    size_t size = 0;
    void *data = NULL;
    PyObject *rest = berth_py_read_frame_options(keywords, &desc, &(bool){false});
    bool placed =
        rest &&
        BERTH_PY_PARSE(arguments, rest, "ssO&O&|$O&OO:frame", names, &name, &format,
                       berth_py_to_count, &image.width, berth_py_to_count, &image.height,
                       berth_py_to_size, &pitch, &planes, &sides) &&
        (sides == Py_None || PyArg_Parse(sides, "(O&O&);size is (width, height)", berth_py_to_count,
                                         &desc.width, berth_py_to_count, &desc.height)) &&
        berth_py_read_layouts(format, pitch, planes, layouts, &image) &&
        find_input(self, name, &index) &&
        berth_py_check(berth_client_frame(self->client, index, &image, &desc, &data, &size));
    Py_XDECREF(rest);
    return placed ? view(self, data, BERTH_U8, 1, &(int64_t){(int64_t)size}) : NULL;
}

static PyObject *submit(client *self, PyObject *unused) {
    (void)unused;
    if (!check_usable(self) || !berth_py_check(berth_client_submit(self->client)))
        return NULL;
    self->pending++;
    Py_RETURN_NONE;
}

static berth_status collect_once(void *argument, uint64_t timeout_ns) {
    client *self = argument;
    berth_status status = berth_client_collect(self->client, timeout_ns);
    self->pending -= status != BERTH_TIMEOUT && self->pending > 0;
    return status;
}

static PyObject *collect(client *self, PyObject *arguments, PyObject *keywords) {
    static const char *const names[] = {"timeout", NULL};
    uint64_t timeout_ns = BERTH_FOREVER;
    if (!BERTH_PY_PARSE(arguments, keywords, "|O&:collect", names, berth_py_to_timeout,
                        &timeout_ns) ||
        !check_usable(self))
        return NULL;
    self->waiting = true;
    bool collected = berth_py_wait(collect_once, self, BERTH_TIMEOUT, timeout_ns);
    self->waiting = false;
    PyObject *results = collected ? PyDict_New() : NULL;
    for (Py_ssize_t i = 0; results && i < PyTuple_Size(self->outputs); i++) {
        const berth_tensor_info *result = berth_client_result(self->client, (size_t)i);
        PyObject *name = PyTuple_GetItem(PyTuple_GetItem(self->outputs, i), 0);
        PyObject *tensor = view(self, result->data, result->type, result->rank, result->dims);
        if (!tensor || PyDict_SetItem(results, name, tensor) != 0)
            Py_CLEAR(results);
        Py_XDECREF(tensor);
    }
    return results;
}

static PyObject *get_fileno(client *self, PyObject *unused) {
    (void)unused;
    return check_usable(self) ? PyLong_FromSsize_t(berth_client_poll_handle(self->client)) : NULL;
}

static PyMethodDef methods[] = {
    BERTH_PY_METHOD("tensor", put_tensor, BERTH_PY_KEYWORDS,
                    "Where to write an input of the next request."),
    BERTH_PY_METHOD("frame", put_frame, BERTH_PY_KEYWORDS,
                    "Where to write the bytes of a frame, which the server turns into that input."),
    BERTH_PY_METHOD("submit", submit, METH_NOARGS, "Sends the request on its way."),
    BERTH_PY_METHOD("collect", collect, BERTH_PY_KEYWORDS,
                    "The outputs of the oldest request, where they lie in the ring."),
    BERTH_PY_METHOD("fileno", get_fileno, METH_NOARGS,
                    "After collect(0) has timed out, this turns readable when it is worth another "
                    "try."),
    BERTH_PY_METHOD("close", close_client, METH_NOARGS, "Tensors of the ring stay valid."),
    {0},
};

static PyMemberDef members[] = {
    {"_inputs", T_OBJECT, offsetof(client, inputs), .flags = READONLY},
    {"_outputs", T_OBJECT, offsetof(client, outputs), .flags = READONLY},
    {"pending", T_PYSSIZET, offsetof(client, pending), .flags = READONLY},
    {0},
};

PyType_Spec berth_py_client_spec = {
    "onnxruntime_ep_berth._berth.Client",
    sizeof(client),
    .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE,
    .slots = (PyType_Slot[]){{Py_tp_new, create},
                             {Py_tp_dealloc, destroy},
                             {Py_tp_methods, methods},
                             {Py_tp_members, members},
                             {0}},
};

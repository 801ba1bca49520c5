#include "module.h"

#include <structmember.h>

typedef struct client {
    PyObject base;
    berth_client *client;
    berth_py_memory *ring;
    berth_device *device;
    berth_py_memory *side_ring; /* on that device, for inputs that the ring cannot take */
    PyObject *inputs, *outputs; /* tuples of name, dtype and shape */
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
        "path",  "wait",   "slots",     "input_capacity", "output_capacity",
        "model", "device", "reconnect", "newest",         NULL};
    connection attempt = {.desc.struct_size = sizeof attempt.desc, .client = &self->client};
    berth_client_desc *desc = &attempt.desc;
    PyObject *path = NULL;
    uint64_t timeout_ns = 0;
    int reconnect = 0;
    int newest = 0;
    if (!BERTH_PY_PARSE(arguments, keywords, "O&|$O&O&O&O&zO&pp:connect", names,
                        PyUnicode_FSConverter, &path, berth_py_to_timeout, &timeout_ns,
                        berth_py_to_size, &desc->slots, berth_py_to_size, &desc->input_capacity,
                        berth_py_to_size, &desc->output_capacity, &desc->model, berth_py_to_device,
                        &self->device, &reconnect, &newest))
        return false;
    desc->device = self->device;
    desc->flags = (reconnect ? BERTH_CLIENT_RECONNECT : 0) | (newest ? BERTH_CLIENT_NEWEST : 0);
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
    Py_CLEAR(self->side_ring);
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

/* Lets other threads run, but not on this client. */
static bool wait_on(client *self, berth_py_attempt *attempt, uint64_t timeout_ns) {
    self->waiting = true;
    bool done = berth_py_wait(attempt, self->client, BERTH_TIMEOUT, timeout_ns);
    self->waiting = false;
    return done;
}

static berth_status acquire_once(void *connected, uint64_t timeout_ns) {
    return berth_client_acquire(connected, timeout_ns);
}

static bool take_slot(client *self, uint64_t timeout_ns) {
    if (!check_usable(self))
        return false;
    berth_status status = berth_client_acquire(self->client, 0);
    return status == BERTH_TIMEOUT && timeout_ns ? wait_on(self, acquire_once, timeout_ns)
                                                 : berth_py_check(status);
}

static PyObject *acquire(client *self, PyObject *arguments, PyObject *keywords) {
    static const char *const names[] = {"timeout", NULL};
    uint64_t timeout_ns = BERTH_FOREVER;
    if (!BERTH_PY_PARSE(arguments, keywords, "|O&:acquire", names, berth_py_to_timeout,
                        &timeout_ns) ||
        !take_slot(self, timeout_ns))
        return NULL;
    Py_RETURN_NONE;
}

static bool name_input(const client *self, const char *name, size_t *index) {
    for (*index = 0; berth_client_input(self->client, *index); ++*index)
        if (strcmp(berth_client_input(self->client, *index)->name, name) == 0)
            return true;
    PyErr_Format(PyExc_ValueError, "there is no input '%s'; the model takes %R", name,
                 self->inputs);
    return false;
}

/* For the next request. */
static bool find_input(client *self, const char *name, size_t *index) {
    return take_slot(self, BERTH_FOREVER) && name_input(self, name, index);
}

static PyObject *view(berth_py_memory *owner, void *data, int32_t type, int rank,
                      const int64_t *dims) {
    size_t offset = (size_t)((char *)data - (char *)berth_memory_data(owner->memory));
    return berth_py_tensor_new(owner, offset, type, rank, dims, NULL);
}

static PyObject *view_room(client *self, size_t input, void *data, int32_t type, int rank,
                           const int64_t *dims) {
    berth_memory *memory = berth_client_input_memory(self->client, input);
    if (memory == self->ring->memory)
        return view(self->ring, data, type, rank, dims);
    if (!self->side_ring) {
        berth_memory_retain(memory);
        self->side_ring =
            berth_py_memory_wrap(memory, berth_py_is_host(self->device) ? NULL : self->device);
    }
    return self->side_ring ? view(self->side_ring, data, type, rank, dims) : NULL;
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
    return shape != Py_None
               ? view_room(self, index, data, declared->type, rank, dims)
               : view_room(self, index, data, declared->type, declared->rank, declared->dims);
}

static bool read_size(PyObject *sides, berth_frame_desc *desc) {
    return sides == Py_None ||
           PyArg_Parse(sides, "(O&O&);size is (width, height)", berth_py_to_count, &desc->width,
                       berth_py_to_count, &desc->height);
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
        read_size(sides, &desc) && berth_py_read_layouts(format, pitch, planes, layouts, &image) &&
        find_input(self, name, &index) &&
        berth_py_check(berth_client_frame(self->client, index, &image, &desc, &data, &size));
    Py_XDECREF(rest);
    return placed ? view_room(self, index, data, BERTH_U8, 1, &(int64_t){(int64_t)size}) : NULL;
}

/* Sharing a memory waits for the server. */
#define WITHOUT_THE_GIL(self, call)                  \
    __extension__({                                  \
        (self)->waiting = true;                      \
        PyThreadState *thread = PyEval_SaveThread(); \
        berth_status status = (call);                \
        PyEval_RestoreThread(thread);                \
        (self)->waiting = false;                     \
        berth_py_check(status);                      \
    })

static PyObject *locate(const client *self, size_t input, const berth_rectangle *crop) {
    berth_frame_placement placement;
    return berth_py_check(berth_client_locate(self->client, input, crop, &placement))
               ? berth_py_placement_new(placement)
               : NULL;
}

static PyObject *get_placement(client *self, PyObject *arguments) {
    const char *name = NULL;
    size_t index = 0;
    return PyArg_ParseTuple(arguments, "s:placement", &name) && check_usable(self) &&
                   name_input(self, name, &index)
               ? locate(self, index, NULL)
               : NULL;
}

static PyObject *put_crops(client *self, size_t input, const berth_image *image,
                           const berth_frame_desc *desc, PyObject *boxes) {
    berth_rectangle *crops = NULL;
    Py_ssize_t count = PY_SSIZE_T_MAX;
    bool placed = berth_py_read_boxes(boxes, &count, &crops) && check_usable(self) &&
                  WITHOUT_THE_GIL(self, berth_client_crops(self->client, input, image, desc, crops,
                                                           (size_t)count));
    PyObject *list = placed ? PyList_New(count) : NULL;
    for (Py_ssize_t i = 0; list && i < count; i++) {
        PyObject *placement = locate(self, input, &crops[i]);
        if (!placement || PyList_SetItem(list, i, placement) != 0)
            Py_CLEAR(list);
    }
    PyMem_Free(crops);
    return list;
}

/* `crops` is NULL but for a list of them, which is then not among the keywords. */
static PyObject *put_image_with(client *self, PyObject *arguments, PyObject *keywords,
                                PyObject *crops) {
    static const char *const names[] = {"name", "image", "size", NULL};
    berth_frame_desc desc;
    const char *name = NULL;
    PyObject *image = NULL;
    PyObject *sides = Py_None;
    size_t index = 0;
    PyObject *rest = berth_py_read_frame_options(keywords, &desc, &(bool){false});
    bool parsed = rest &&
                  BERTH_PY_PARSE(arguments, rest, "sO!|$O:image", names, &name, berth_py_image_type,
                                 &image, &sides) &&
                  read_size(sides, &desc);
    Py_XDECREF(rest);
    if (!parsed)
        return NULL;
    berth_py_frame frame = berth_py_frame_of(image);
    if (!berth_py_await_frameworks(frame.owner) || !find_input(self, name, &index))
        return NULL;
    if (crops)
        return put_crops(self, index, frame.image, &desc, crops);
    return WITHOUT_THE_GIL(self, berth_client_image(self->client, index, frame.image, &desc))
               ? locate(self, index, NULL)
               : NULL;
}

static PyObject *put_image(client *self, PyObject *arguments, PyObject *keywords) {
    PyObject *crops = keywords ? PyDict_GetItemString(keywords, "crop") : NULL;
    if (!berth_py_is_list_of_boxes(crops))
        return put_image_with(self, arguments, keywords, NULL);
    PyObject *others = PyDict_Copy(keywords);
    PyObject *result = others && PyDict_DelItemString(others, "crop") == 0
                           ? put_image_with(self, arguments, others, crops)
                           : NULL;
    Py_XDECREF(others);
    return result;
}

static PyObject *put_own_tensor(client *self, PyObject *arguments, PyObject *keywords) {
    static const char *const names[] = {"name", "tensor", NULL};
    const char *name = NULL;
    berth_py_tensor *tensor = NULL;
    size_t index = 0;
    if (!BERTH_PY_PARSE(arguments, keywords, "sO!:tensor_at", names, &name, berth_py_tensor_type,
                        &tensor) ||
        !berth_py_await_frameworks(tensor->owner) || !find_input(self, name, &index))
        return NULL;
    const berth_tensor_info *declared = berth_client_input(self->client, index);
    if (!tensor->dense || tensor->type != declared->type)
        return PyErr_Format(PyExc_ValueError, "'%s' takes a dense tensor of %s, not %R", name,
                            berth_element_describe(declared->type)->name, tensor);
    int64_t dims[BERTH_MAX_TENSOR_RANK];
    for (int i = 0; i < tensor->rank; i++)
        dims[i] = tensor->shape[i];
    if (!WITHOUT_THE_GIL(self,
                         berth_client_tensor_at(self->client, index, dims, (size_t)tensor->rank,
                                                tensor->owner->memory, tensor->offset)))
        return NULL;
    Py_RETURN_NONE;
}

/* A framework may still be writing to the room that it was given on the GPU. */
static bool await_frameworks(client *self) {
    self->waiting = true;
    bool done = !self->side_ring || berth_py_await_frameworks(self->side_ring);
    self->waiting = false;
    return done;
}

static PyObject *submit(client *self, PyObject *unused) {
    (void)unused;
    if (!check_usable(self) || !await_frameworks(self) ||
        !berth_py_check(berth_client_submit(self->client)))
        return NULL;
    return PyLong_FromUnsignedLongLong(berth_client_submitted(self->client));
}

static PyObject *cancel(client *self, PyObject *arguments, PyObject *keywords) {
    static const char *const names[] = {"number", NULL};
    PyObject *given = Py_None;
    uint64_t number = 0;
    if (!BERTH_PY_PARSE(arguments, keywords, "|O:cancel", names, &given) ||
        (given != Py_None && !berth_py_to_value(given, &number)) || !check_usable(self))
        return NULL;
    if (given != Py_None && number == 0)
        return PyErr_Format(PyExc_ValueError, "request 0 is not pending");
    return berth_py_result(berth_client_cancel(self->client, number));
}

static PyObject *is_pending(client *self, PyObject *given) {
    uint64_t number = 0;
    if (!berth_py_to_value(given, &number) || !check_usable(self))
        return NULL;
    return PyBool_FromLong(berth_client_is_pending(self->client, number));
}

static berth_status collect_once(void *connected, uint64_t timeout_ns) {
    return berth_client_collect(connected, timeout_ns);
}

static PyObject *collect(client *self, PyObject *arguments, PyObject *keywords) {
    static const char *const names[] = {"timeout", NULL};
    uint64_t timeout_ns = BERTH_FOREVER;
    if (!BERTH_PY_PARSE(arguments, keywords, "|O&:collect", names, berth_py_to_timeout,
                        &timeout_ns) ||
        !check_usable(self))
        return NULL;
    PyObject *results = wait_on(self, collect_once, timeout_ns) ? PyDict_New() : NULL;
    for (Py_ssize_t i = 0; results && i < PyTuple_Size(self->outputs); i++) {
        const berth_tensor_info *result = berth_client_result(self->client, (size_t)i);
        PyObject *name = PyTuple_GetItem(PyTuple_GetItem(self->outputs, i), 0);
        PyObject *tensor = view(self->ring, result->data, result->type, result->rank, result->dims);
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

static PyObject *get_pending(client *self, void *unused) {
    (void)unused;
    return check_idle(self) ? PyLong_FromSize_t(berth_client_pending(self->client)) : NULL;
}

static PyObject *get_collected(client *self, void *unused) {
    (void)unused;
    return check_idle(self) ? PyLong_FromUnsignedLongLong(berth_client_collected(self->client))
                            : NULL;
}

static PyGetSetDef attributes[] = {
    {"pending", .get = (getter)get_pending, .doc = "How many requests have yet to be collected."},
    {"collected", .get = (getter)get_collected, .doc = "The number of the last that was."},
    {0},
};

static PyMethodDef methods[] = {
    BERTH_PY_METHOD("acquire", acquire, BERTH_PY_KEYWORDS,
                    "Waits until no cancelled request has the next one's slot."),
    BERTH_PY_METHOD("tensor", put_tensor, BERTH_PY_KEYWORDS,
                    "Where to write an input of the next request."),
    BERTH_PY_METHOD("frame", put_frame, BERTH_PY_KEYWORDS,
                    "Where to write the bytes of a frame, which the server turns into that input."),
    BERTH_PY_METHOD("image", put_image, BERTH_PY_KEYWORDS,
                    "Gives an Image, which the server turns into that input where it lies."),
    BERTH_PY_METHOD("placement", get_placement, METH_VARARGS,
                    "Where the picture lands, of the frame that this input was last given."),
    BERTH_PY_METHOD("tensor_at", put_own_tensor, BERTH_PY_KEYWORDS,
                    "Gives a Tensor as that input, which the server reads where it lies."),
    BERTH_PY_METHOD("submit", submit, METH_NOARGS,
                    "Sends the request on its way, and returns its number."),
    BERTH_PY_METHOD("cancel", cancel, BERTH_PY_KEYWORDS,
                    "Gives up the pending request of that number, or all of them."),
    BERTH_PY_METHOD(
        "is_pending", is_pending, METH_O,
        "Whether that request has yet to be collected, and is not cancelled or replaced."),
    BERTH_PY_METHOD("collect", collect, BERTH_PY_KEYWORDS,
                    "The outputs of the oldest request, where they lie in the ring."),
    BERTH_PY_METHOD("fileno", get_fileno, METH_NOARGS,
                    "After collect(0) has timed out, this turns readable when it is worth another "
                    "try. It is -1 while the client has no server."),
    BERTH_PY_METHOD("close", close_client, METH_NOARGS, "Tensors of the ring stay valid."),
    {0},
};

static PyMemberDef members[] = {
    {"_inputs", T_OBJECT, offsetof(client, inputs), .flags = READONLY},
    {"_outputs", T_OBJECT, offsetof(client, outputs), .flags = READONLY},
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
                             {Py_tp_getset, attributes},
                             {0}},
};

#include "module.h"

#include <structmember.h>

static bool lay_out(berth_py_tensor *self, const int64_t *dims, const int64_t *strides) {
    Py_ssize_t item = (Py_ssize_t)berth_element_describe(self->type)->size;
    Py_ssize_t dense_stride = item;
    Py_ssize_t extent = item;
    bool valid = true;
    bool empty = false;
    size_t alignment = (uintptr_t)berth_memory_data(self->owner->memory) + self->offset;
    self->dense = true;
    for (int i = self->rank; valid && i-- > 0;) {
        Py_ssize_t span = 0;
        self->shape[i] = dims[i];
        self->strides[i] = strides ? strides[i] : dense_stride;
        self->dense = self->dense && (dims[i] <= 1 || self->strides[i] == dense_stride);
        alignment |= (size_t)self->strides[i];
        empty = empty || dims[i] == 0;
        valid = dims[i] == 0 || (dims[i] > 0 && self->strides[i] >= 0 &&
                                 !__builtin_mul_overflow(dense_stride, dims[i], &dense_stride) &&
                                 !__builtin_mul_overflow(self->strides[i], dims[i] - 1, &span) &&
                                 !__builtin_add_overflow(extent, span, &extent));
    }
    self->size = empty ? 0 : dense_stride;
    self->extent = empty ? 0 : extent;
    if (!valid)
        PyErr_SetString(PyExc_ValueError, "a dimension or a stride is negative or too large");
    else if ((alignment & (size_t)(item - 1)) != 0)
        PyErr_Format(PyExc_ValueError, "the offset and the strides must be multiples of %zd", item);
    else
        return berth_py_check(berth_memory_map(self->owner->memory, self->offset,
                                               (size_t)self->extent, &(void *){0}));
    return false;
}

PyObject *berth_py_tensor_new(berth_py_memory *owner, size_t offset, int32_t type, int rank,
                              const int64_t *dims, const int64_t *strides) {
    berth_py_tensor *self = (berth_py_tensor *)PyType_GenericAlloc(berth_py_tensor_type, 0);
    if (!self)
        return NULL;
    Py_INCREF(&owner->base);
    *self = (berth_py_tensor){self->base, owner, offset, type, .rank = rank};
    if (!lay_out(self, dims, strides))
        Py_CLEAR(self);
    return (PyObject *)self;
}

bool berth_py_read_dims(PyObject *sequence, int64_t *dims, int *rank) {
    PyObject *tuple =
        PyLong_Check(sequence) ? PyTuple_Pack(1, sequence) : PySequence_Tuple(sequence);
    if (!tuple)
        return false;
    if (PyTuple_Size(tuple) > BERTH_MAX_TENSOR_RANK)
        PyErr_Format(PyExc_ValueError, "a tensor has at most %d dimensions", BERTH_MAX_TENSOR_RANK);
    for (*rank = 0; *rank < PyTuple_Size(tuple) && !PyErr_Occurred(); ++*rank)
        dims[*rank] = PyLong_AsLongLong(PyTuple_GetItem(tuple, *rank));
    Py_DECREF(tuple);
    return !PyErr_Occurred();
}

/* By name, which NumPy's and PyTorch's types have at the end of their text. */
static int to_element(PyObject *dtype, void *type) {
    PyObject *text =
        PyType_Check(dtype) ? PyType_GetName((PyTypeObject *)dtype) : PyObject_Str(dtype);
    const char *name = text ? PyUnicode_AsUTF8AndSize(text, NULL) : NULL;
    name = name && strncmp(name, "torch.", strlen("torch.")) == 0 ? strchr(name, '.') + 1 : name;
    int32_t found = 0;
    for (int32_t each = 1; name && each < BERTH_ELEMENT_END; each++)
        if (berth_element_is_in_numpy(each) &&
            strcmp(berth_element_describe(each)->name, name) == 0)
            found = each;
    if (name && !found)
        PyErr_Format(PyExc_ValueError,
                     "dtype is %R, not bool, float16, float32, float64, or an int or uint of 8, "
                     "16, 32 or 64 bits",
                     dtype);
    Py_XDECREF(text);
    return (*(int32_t *)type = found) != 0;
}

PyObject *berth_py_memory_tensor(berth_py_memory *owner, PyObject *arguments, PyObject *keywords) {
    static const char *const names[] = {"shape", "dtype", "offset", "strides", NULL};
    PyObject *shape = NULL;
    PyObject *strided = Py_None;
    int32_t type = BERTH_F32;
    size_t offset = 0;
    int64_t dims[BERTH_MAX_TENSOR_RANK] = {0};
    int64_t strides[BERTH_MAX_TENSOR_RANK] = {0};
    int rank = 0;
    int stride_count = 0;
    if (!BERTH_PY_PARSE(arguments, keywords, "O|O&O&O:tensor", names, &shape, to_element, &type,
                        berth_py_to_size, &offset, &strided) ||
        !berth_py_read_dims(shape, dims, &rank) ||
        (strided != Py_None && !berth_py_read_dims(strided, strides, &stride_count)))
        return NULL;
    if (strided != Py_None && stride_count != rank)
        return PyErr_Format(PyExc_ValueError, "%d strides for %d dimensions", stride_count, rank);
    return berth_py_tensor_new(owner, offset, type, rank, dims,
                               strided != Py_None ? strides : NULL);
}

static void destroy(berth_py_tensor *self) {
    Py_DECREF(&self->owner->base);
    berth_py_free(self);
}

Py_buffer berth_py_tensor_view(berth_py_tensor *self) {
    const berth_element_info *element = berth_element_describe(self->type);
    return (Py_buffer){
        .buf = berth_py_tensor_data(self),
        .len = self->size,
        .itemsize = (Py_ssize_t)element->size,
        .readonly = (self->owner->flags & BERTH_MEMORY_READ_ONLY) != 0,
        .ndim = self->rank,
        .format = (char *)element->format,
        .shape = self->shape,
        .strides = self->strides,
    };
}

static int get_buffer(berth_py_tensor *self, Py_buffer *view, int flags) {
    *view = berth_py_tensor_view(self);
    if (!berth_py_check_host(self->owner))
        return -1;
    bool strided = (flags & PyBUF_STRIDES) == PyBUF_STRIDES;
    /* Each of these includes PyBUF_STRIDES. */
    int orders = PyBUF_C_CONTIGUOUS;
    orders |= PyBUF_F_CONTIGUOUS;
    orders |= PyBUF_ANY_CONTIGUOUS;
    char order = (flags & PyBUF_F_CONTIGUOUS) == PyBUF_F_CONTIGUOUS ? 'F' : 'C';
    if ((flags & PyBUF_WRITABLE) && view->readonly) {
        PyErr_SetString(PyExc_BufferError, "the memory was imported read-only");
        return -1;
    }
    if ((!strided || (flags & orders) != PyBUF_STRIDES) && !PyBuffer_IsContiguous(view, order)) {
        PyErr_SetString(PyExc_BufferError, "the tensor is not contiguous");
        return -1;
    }
    view->format = flags & PyBUF_FORMAT ? view->format : NULL;
    view->strides = strided ? view->strides : NULL;
    view->shape = flags & PyBUF_ND ? view->shape : NULL;
    view->ndim = flags & PyBUF_ND ? view->ndim : 1;
    view->obj = Py_NewRef(&self->base);
    return 0;
}

PyObject *berth_py_tuple_of(const Py_ssize_t *numbers, int count) {
    PyObject *tuple = PyTuple_New(count);
    for (int i = 0; tuple && i < count; i++) {
        PyObject *number = PyLong_FromSsize_t(numbers[i]);
        if (!number || PyTuple_SetItem(tuple, i, number) != 0)
            Py_CLEAR(tuple);
    }
    return tuple;
}

static PyObject *get_shape(berth_py_tensor *self, void *unused) {
    (void)unused;
    return berth_py_tuple_of(self->shape, self->rank);
}

static PyObject *get_strides(berth_py_tensor *self, void *unused) {
    (void)unused;
    return berth_py_tuple_of(self->strides, self->rank);
}

static PyObject *get_dtype(berth_py_tensor *self, void *unused) {
    (void)unused;
    return PyUnicode_FromString(berth_element_describe(self->type)->name);
}

static PyObject *represent(berth_py_tensor *self) {
    PyObject *shape = get_shape(self, NULL);
    PyObject *text = shape ? PyUnicode_FromFormat("<berth.Tensor %s %R on %s>",
                                                  berth_element_describe(self->type)->name, shape,
                                                  berth_device_name(self->owner->device))
                           : NULL;
    Py_XDECREF(shape);
    return text;
}

static PyObject *as_array(berth_py_tensor *self, PyObject *unused) {
    (void)unused;
    PyObject *numpy = berth_py_check_host(self->owner) ? PyImport_ImportModule("numpy") : NULL;
    PyObject *array = numpy ? PyObject_CallMethod(numpy, "asarray", "(O)", self) : NULL;
    Py_XDECREF(numpy);
    return array;
}

static PyMethodDef methods[] = {
    BERTH_PY_METHOD("numpy", as_array, METH_NOARGS, "A NumPy array on the same memory."),
    BERTH_PY_METHOD("__dlpack__", berth_py_dlpack, BERTH_PY_KEYWORDS, "For from_dlpack()."),
    BERTH_PY_METHOD("__dlpack_device__", berth_py_dlpack_device, METH_NOARGS, "For from_dlpack()."),
    {0},
};

static PyGetSetDef attributes[] = {
    {"shape", .get = (getter)get_shape},
    {"strides", .get = (getter)get_strides},
    {"dtype", .get = (getter)get_dtype},
    {0},
};

static PyMemberDef members[] = {
    {"memory", T_OBJECT, offsetof(berth_py_tensor, owner), .flags = READONLY},
    {"offset", T_PYSSIZET, offsetof(berth_py_tensor, offset), .flags = READONLY},
    {"nbytes", T_PYSSIZET, offsetof(berth_py_tensor, size), .flags = READONLY},
    {0},
};

PyType_Spec berth_py_tensor_spec = {
    "onnxruntime_ep_berth.Tensor",
    sizeof(berth_py_tensor),
    .flags = BERTH_PY_SEALED,
    .slots = (PyType_Slot[]){{Py_tp_doc, "A view of Memory, with the buffer protocol and DLPack."},
                             {Py_tp_dealloc, destroy},
                             {Py_tp_repr, represent},
                             {Py_tp_methods, methods},
                             {Py_tp_getset, attributes},
                             {Py_tp_members, members},
                             {Py_bf_getbuffer, get_buffer},
                             {0}},
};

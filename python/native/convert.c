/* Image.to_tensor and Image.from_tensor. */
#include "module.h"

#include "base/frame_tensor.h"

/* A Tensor, or another library's array in the host's memory. */
typedef struct operand {
    Py_buffer view; /* which has an `obj` only for an array */
    int32_t type;
    const berth_py_memory *owner; /* of a Tensor */
    berth_memory *memory;
    size_t offset;
} operand;

static bool open_operand(const berth_py_frame *frame, PyObject *value, bool written,
                         const berth_stream *stream, operand *self) {
    if (PyObject_TypeCheck(value, berth_py_tensor_type)) {
        berth_py_tensor *tensor = (berth_py_tensor *)value;
        *self = (operand){berth_py_tensor_view(tensor), tensor->type, tensor->owner,
                          tensor->owner->memory, tensor->offset};
        berth_memory_retain(self->memory);
        return true;
    }
    if (PyObject_GetBuffer(value, &self->view, written ? PyBUF_RECORDS : PyBUF_RECORDS_RO) != 0)
        return false;
    self->type = berth_py_buffer_type(&self->view);
    if (stream || !berth_py_is_host(frame->device)) {
        PyErr_SetString(PyExc_ValueError, "a stream or a GPU needs a berth.Tensor, not an array");
        return false;
    }
    /* An empty batch has no address of its own. */
    static max_align_t nothing;
    return berth_py_borrow(frame->device, self->view.len ? self->view.buf : &nothing,
                           (size_t)Py_MAX(self->view.len, 1), written, &self->memory);
}

static void close_operand(operand *self) {
    berth_memory_release(self->memory);
    PyBuffer_Release(&self->view);
}

static bool is_channels(Py_ssize_t dimension, bool with_alpha) {
    return dimension == 1 || dimension == 3 || (with_alpha && dimension == 4);
}

/* Takes the desc's size and type from the tensor, and what it can of the layout and the order. */
static bool fit_tensor(const operand *tensor, bool has_layout, bool with_alpha,
                       berth_frame_desc *desc, Py_ssize_t *pictures) {
    const Py_buffer *view = &tensor->view;
    desc->type = tensor->type;
    if (!berth_frame_has_type(tensor->type) || !PyBuffer_IsContiguous(view, 'C') ||
        view->ndim < 3 || view->ndim > 4) {
        PyErr_SetString(PyExc_ValueError, "the tensor must be contiguous, have 3 or 4 dimensions, "
                                          "and be float32, float16, uint8 or int8");
        return false;
    }
    const Py_ssize_t *dims = view->shape + view->ndim - 3;
    *pictures = view->ndim == 4 ? view->shape[0] : 1;
    if (!has_layout)
        desc->layout = is_channels(dims[0], with_alpha && !is_channels(dims[2], false))
                           ? BERTH_NCHW
                           : BERTH_NHWC;
    bool planar = desc->layout == BERTH_NCHW;
    Py_ssize_t channels = dims[planar ? 0 : 2];
    desc->height = (uint32_t)Py_MIN(dims[planar], UINT32_MAX);
    desc->width = (uint32_t)Py_MIN(dims[planar + 1], UINT32_MAX);
    if (channels == 1 && desc->order < BERTH_ORDER_GRAY)
        desc->order = BERTH_ORDER_GRAY;
    if (channels == 4 && with_alpha && desc->order == BERTH_ORDER_RGB)
        desc->order = BERTH_ORDER_RGBA;
    if (channels != berth_frame_channels(desc))
        PyErr_Format(PyExc_ValueError, "the tensor has %zd channels, but its order needs %d",
                     channels, berth_frame_channels(desc));
    return channels == berth_frame_channels(desc);
}

/* One call's arguments. Zeros can be closed. */
typedef struct conversion {
    berth_frame_desc desc;
    operand tensor;
    berth_stream *stream;
    Py_ssize_t pictures;
    berth_rectangle *crops; /* NULL but for a list of them */
} conversion;

bool berth_py_is_list_of_boxes(PyObject *crop) {
    Py_ssize_t size = crop && PySequence_Check(crop) ? PySequence_Size(crop) : -1;
    PyObject *first = size > 0 ? PySequence_GetItem(crop, 0) : NULL;
    /* A framework's scalar passes for a sequence, but has no length. */
    bool nested = size == 0 || (first && PySequence_Check(first) && PySequence_Size(first) >= 0);
    Py_XDECREF(first);
    PyErr_Clear();
    return nested;
}

bool berth_py_read_boxes(PyObject *crops, Py_ssize_t *room, berth_rectangle **result) {
    /* That is far quicker than taking an array apart element by element. */
    PyObject *listed = PyObject_HasAttrString(crops, "tolist")
                           ? PyObject_CallMethod(crops, "tolist", NULL)
                           : Py_NewRef(crops);
    PyObject *boxes = listed ? PySequence_Tuple(listed) : NULL;
    Py_XDECREF(listed);
    if (!boxes)
        return false;
    Py_ssize_t count = PyTuple_Size(boxes);
    if (count > *room)
        PyErr_Format(PyExc_ValueError, "%zd crops do not fit in a batch of %zd", count, *room);
    else if (!(*result = PyMem_Calloc((size_t)count + 1, sizeof **result)))
        PyErr_NoMemory();
    for (Py_ssize_t i = 0; *result && i < count && !PyErr_Occurred(); i++)
        (void)berth_py_read_box(PyTuple_GetItem(boxes, i), &(*result)[i]);
    *room = count;
    Py_DECREF(boxes);
    return !PyErr_Occurred();
}

static bool open_call(const berth_py_frame *frame, PyObject *arguments, PyObject *keywords,
                      bool to_tensor, conversion *call) {
    static const char *const names[] = {"tensor", "stream", NULL};
    PyObject *crops = keywords && to_tensor ? PyDict_GetItemString(keywords, "crop") : NULL;
    crops = berth_py_is_list_of_boxes(crops) ? crops : NULL;
    PyObject *others = crops ? PyDict_Copy(keywords) : Py_XNewRef(keywords);
    bool has_layout = false;
    PyObject *rest = crops && (!others || PyDict_DelItemString(others, "crop") != 0)
                         ? NULL
                         : berth_py_read_frame_options(others, &call->desc, &has_layout);
    PyObject *value = NULL;
    bool opened =
        rest &&
        BERTH_PY_PARSE(arguments, rest, to_tensor ? "O|$O&:to_tensor" : "O|$O&:from_tensor", names,
                       &value, berth_py_to_stream, &call->stream) &&
        open_operand(frame, value, to_tensor, call->stream, &call->tensor) &&
        fit_tensor(&call->tensor, has_layout, !to_tensor, &call->desc, &call->pictures) &&
        (!crops || berth_py_read_boxes(crops, &call->pictures, &call->crops));
    Py_XDECREF(rest);
    Py_XDECREF(others);
    if (opened && !crops && call->pictures != 1) {
        PyErr_Format(PyExc_ValueError, "the tensor is a batch of %zd, not one picture%s",
                     call->pictures, to_tensor ? ": give a list of crops" : "");
        return false;
    }
    const berth_py_memory *exported =
        frame->owner && frame->owner->exported ? frame->owner : call->tensor.owner;
    return opened && (call->stream || !exported || berth_py_await_frameworks(exported));
}

static PyObject *locate(const berth_py_frame *frame, const berth_frame_desc *desc) {
    berth_frame_placement placement;
    return berth_py_check(berth_frame_locate(frame->width, frame->height, desc, &placement))
               ? berth_py_placement_new(placement)
               : NULL;
}

static PyObject *locate_all(const berth_py_frame *frame, conversion *call) {
    PyObject *list = PyList_New(call->pictures);
    for (Py_ssize_t i = 0; list && i < call->pictures; i++) {
        call->desc.crop = call->crops[i];
        PyObject *placement = locate(frame, &call->desc);
        if (!placement || PyList_SetItem(list, i, placement) != 0)
            Py_CLEAR(list);
    }
    return list;
}

PyObject *berth_py_convert(const berth_py_frame *frame, PyObject *arguments, PyObject *keywords,
                           bool to_tensor) {
    conversion call = {0};
    PyObject *result = NULL;
    if (open_call(frame, arguments, keywords, to_tensor, &call)) {
        berth_memory *memory = call.tensor.memory;
        size_t offset = call.tensor.offset;
        PyThreadState *thread = PyEval_SaveThread();
        berth_status status =
            call.crops
                ? berth_frame_crops_to_tensor(frame->image, &call.desc, call.crops,
                                              (size_t)call.pictures, memory, offset, call.stream)
            : to_tensor
                ? berth_frame_to_tensor(frame->image, &call.desc, memory, offset, call.stream)
                : berth_frame_from_tensor(frame->image, &call.desc, memory, offset, call.stream);
        PyEval_RestoreThread(thread);
        if (berth_py_check(status))
            result = call.crops ? locate_all(frame, &call) : locate(frame, &call.desc);
    }
    close_operand(&call.tensor);
    PyMem_Free(call.crops);
    return result;
}

#include "module.h"

#include <structmember.h>

typedef struct image {
    PyObject base;
    berth_py_memory *owner;
    berth_image *image;
    berth_format format;
    uint32_t width, height;
    PyObject *arguments; /* of Memory.image, which pickling repeats */
} image;

PyObject *berth_py_memory_image(berth_py_memory *owner, PyObject *arguments, PyObject *keywords) {
    static const char *const names[] = {"format", "width", "height", "offset", "pitch",
                                        "planes", "depth", "layers", "levels", NULL};
    berth_image_desc desc = {.struct_size = sizeof desc};
    berth_plane_layout layouts[BERTH_PY_MAX_LAYOUTS];
    const char *format = NULL;
    size_t pitch = 0;
    PyObject *planes = Py_None;
    if (!BERTH_PY_PARSE(arguments, keywords, "sO&O&|$O&O&OO&O&O&:image", names, &format,
                        berth_py_to_count, &desc.width, berth_py_to_count, &desc.height,
                        berth_py_to_size, &desc.offset, berth_py_to_size, &pitch, &planes,
                        berth_py_to_count, &desc.depth, berth_py_to_count, &desc.layers,
                        berth_py_to_count, &desc.levels) ||
        !berth_py_read_layouts(format, pitch, planes, layouts, &desc))
        return NULL;
    image *self = (image *)PyType_GenericAlloc(berth_py_image_type, 0);
    if (!self)
        return NULL;
    Py_INCREF(&owner->base);
    *self =
        (image){self->base,
                owner,
                NULL,
                desc.format,
                desc.width,
                desc.height,
                Py_BuildValue("ON", arguments, keywords ? PyDict_Copy(keywords) : PyDict_New())};
    if (!self->arguments || !berth_py_check(berth_image_map(owner->memory, &desc, &self->image)))
        Py_CLEAR(self);
    return (PyObject *)self;
}

static void destroy(image *self) {
    berth_image_release(self->image);
    Py_DECREF(&self->owner->base);
    Py_XDECREF(self->arguments);
    berth_py_free(self);
}

static PyObject *view_plane(image *self, PyObject *arguments, PyObject *keywords) {
    static const char *const names[] = {"index", "level", NULL};
    uint32_t index = 0;
    uint32_t level = 0;
    berth_plane plane = {.struct_size = sizeof plane};
    if (!BERTH_PY_PARSE(arguments, keywords, "|O&O&:plane", names, berth_py_to_count, &index,
                        berth_py_to_count, &level) ||
        !berth_py_check(berth_image_plane(self->image, level, index, &plane)))
        return NULL;
    bool floats = self->format >= BERTH_FORMAT_R16F && self->format <= BERTH_FORMAT_RGBA32F;
    const int64_t dims[] = {(int64_t)plane.slices, plane.height, plane.width, plane.channels};
    const int64_t strides[] = {(int64_t)plane.slice_pitch, (int64_t)plane.row_pitch,
                               (int64_t)plane.channels * plane.sample_size, plane.sample_size};
    int skipped = plane.slices == 1;
    return berth_py_tensor_new(self->owner, plane.offset,
                               berth_element_find(floats ? 'f' : 'u', plane.sample_size),
                               4 - skipped, dims + skipped, strides + skipped);
}

berth_py_frame berth_py_frame_of(PyObject *object) {
    const image *self = (const image *)object;
    return (berth_py_frame){self->image, self->width, self->height, self->owner->device,
                            self->owner};
}

static PyObject *convert(image *self, PyObject *arguments, PyObject *keywords, bool to_tensor) {
    berth_py_frame frame = berth_py_frame_of(&self->base);
    return berth_py_convert(&frame, arguments, keywords, to_tensor);
}

static PyObject *to_tensor(image *self, PyObject *arguments, PyObject *keywords) {
    return convert(self, arguments, keywords, true);
}

static PyObject *from_tensor(image *self, PyObject *arguments, PyObject *keywords) {
    return convert(self, arguments, keywords, false);
}

static PyObject *get_format(image *self, void *unused) {
    (void)unused;
    return berth_py_name_of(BERTH_FORMAT_NAMES, self->format);
}

static PyMethodDef methods[] = {
    BERTH_PY_METHOD("plane", view_plane, BERTH_PY_KEYWORDS,
                    "A plane as a Tensor of height, width and channels."),
    BERTH_PY_METHOD("to_tensor", to_tensor, BERTH_PY_KEYWORDS,
                    "Colours, crops, resizes and normalises into a model's input, and returns "
                    "where the picture lands."),
    BERTH_PY_METHOD("from_tensor", from_tensor, BERTH_PY_KEYWORDS,
                    "The way back: writes a model's output into this image."),
    {0},
};

static PyGetSetDef attributes[] = {{"format", .get = (getter)get_format}, {0}};

static PyMemberDef members[] = {
    {"memory", T_OBJECT, offsetof(image, owner), .flags = READONLY},
    {"width", T_UINT, offsetof(image, width), .flags = READONLY},
    {"height", T_UINT, offsetof(image, height), .flags = READONLY},
    {"_arguments", T_OBJECT, offsetof(image, arguments), .flags = READONLY},
    {0},
};

PyType_Spec berth_py_image_spec = {
    "onnxruntime_ep_berth.Image",
    sizeof(image),
    .flags = BERTH_PY_SEALED,
    .slots = (PyType_Slot[]){{Py_tp_doc, "A view of Memory as an image."},
                             {Py_tp_dealloc, destroy},
                             {Py_tp_methods, methods},
                             {Py_tp_getset, attributes},
                             {Py_tp_members, members},
                             {0}},
};

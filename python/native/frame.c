/* The arguments that describe a frame, and what is to become of it. */
#include "module.h"

static bool read_planes(PyObject *planes, berth_plane_layout *layouts, size_t *count) {
    PyObject *list = PySequence_Tuple(planes);
    if (!list)
        return false;
    if (PyTuple_Size(list) > BERTH_PY_MAX_LAYOUTS)
        PyErr_SetString(PyExc_ValueError, "no image has that many planes");
    for (; (Py_ssize_t)*count < PyTuple_Size(list) && !PyErr_Occurred(); ++*count) {
        berth_plane_layout *layout = &layouts[*count];
        *layout = (berth_plane_layout){0};
        PyObject *plane = PySequence_Tuple(PyTuple_GetItem(list, (Py_ssize_t)*count));
        if (plane)
            PyArg_ParseTuple(plane, "O&O&|O&;a plane is (offset, row pitch)", berth_py_to_size,
                             &layout->offset, berth_py_to_size, &layout->row_pitch,
                             berth_py_to_size, &layout->slice_pitch);
        Py_XDECREF(plane);
    }
    Py_DECREF(list);
    return !PyErr_Occurred();
}

bool berth_py_read_layouts(const char *format, size_t pitch, PyObject *planes,
                           berth_plane_layout *layouts, berth_image_desc *desc) {
    if (!berth_py_choose("format", BERTH_FORMAT_NAMES, format, &desc->format))
        return false;
    desc->layouts = pitch || planes != Py_None ? layouts : NULL;
    if (pitch > UINT32_MAX / 2 || (pitch && planes != Py_None)) {
        PyErr_SetString(PyExc_ValueError, "give a pitch below 2 GiB or planes, and not both");
        return false;
    }
    if (planes != Py_None)
        return read_planes(planes, layouts, &desc->layout_count);
    if (!pitch)
        return true;
    /* As V4L2 has it: each plane follows the last, and chroma of half the width has half the pitch.
     */
    berth_format kind = desc->format;
    bool semi_planar =
        kind == BERTH_FORMAT_NV12 || kind == BERTH_FORMAT_NV21 || kind == BERTH_FORMAT_P010;
    bool half_height = kind == BERTH_FORMAT_I420 || kind == BERTH_FORMAT_I010;
    bool half_width = half_height || kind == BERTH_FORMAT_I422;
    size_t chroma_pitch = half_width ? (pitch + 1) / 2 : pitch;
    layouts[0] = (berth_plane_layout){.row_pitch = pitch};
    layouts[1] = (berth_plane_layout){pitch * desc->height, .row_pitch = chroma_pitch};
    layouts[2] = layouts[1];
    layouts[2].offset += chroma_pitch * (desc->height - (half_height ? desc->height / 2 : 0));
    desc->layout_count = semi_planar ? 2 : half_width || kind == BERTH_FORMAT_I444 ? 3 : 1;
    return true;
}

static bool round_edges(double start, double length, int32_t *first, uint32_t *count) {
    if (!(fabs(start) <= 1 << 30 && length >= 0 && length <= 1 << 30))
        return false;
    *first = (int32_t)floor(start + 0.5);
    *count = (uint32_t)Py_MAX(floor(start + length + 0.5) - *first, length > 0);
    return true;
}

bool berth_py_read_box(PyObject *value, berth_rectangle *box) {
    double x = 0;
    double y = 0;
    double width = 0;
    double height = 0;
    if (!PyArg_Parse(value, "(dddd);a crop is (x, y, width, height)", &x, &y, &width, &height))
        return false;
    if (round_edges(x, width, &box->x, &box->width) &&
        round_edges(y, height, &box->y, &box->height))
        return true;
    PyErr_Format(PyExc_ValueError, "the crop %R has a negative size, or is out of range", value);
    return false;
}

static bool read_color(PyObject *value, float color[3]) {
    if (PySequence_Check(value))
        return PyArg_Parse(value, "(fff);a colour is one number or three", &color[0], &color[1],
                           &color[2]);
    color[0] = color[1] = color[2] = (float)PyFloat_AsDouble(value);
    return !PyErr_Occurred();
}

static bool read_choice(const char *key, const char *names, PyObject *value, void *choice) {
    const char *word = NULL;
    return PyArg_Parse(value, "s", &word) && berth_py_choose(key, names, word, choice);
}

/* In the order of option_names. */
enum { CROP, MEAN, STD, PAD, SCALE, ZERO_POINT, MATRIX, RANGE, SITING, FILTER, FIT, ORDER, LAYOUT };
static const char option_names[] =
    "crop|mean|std|pad|scale|zero_point|matrix|range|siting|filter|fit|order|layout";

static bool read_option(int option, const char *key, PyObject *value, berth_frame_desc *desc) {
    switch (option) {
    case CROP:
        return value == Py_None || berth_py_read_box(value, &desc->crop);
    case MEAN:
        return read_color(value, desc->mean);
    case STD:
        /* To libberth, all zeros would mean ones. */
        if (read_color(value, desc->std) && desc->std[0] == 0)
            PyErr_SetString(PyExc_ValueError, "std cannot be 0");
        return !PyErr_Occurred();
    case PAD:
        return read_color(value, desc->pad);
    case SCALE:
        /* To libberth, 0 would mean the default. */
        if (PyArg_Parse(value, "f", &desc->scale) && desc->scale == 0)
            PyErr_SetString(PyExc_ValueError, "scale cannot be 0");
        return !PyErr_Occurred();
    case ZERO_POINT:
        return PyArg_Parse(value, "i", &desc->zero_point);
    case MATRIX:
        return read_choice(key, BERTH_MATRIX_NAMES, value, &desc->matrix);
    case RANGE:
        return read_choice(key, BERTH_RANGE_NAMES, value, &desc->range);
    case SITING:
        return read_choice(key, BERTH_SITING_NAMES, value, &desc->siting);
    case FILTER:
        return read_choice(key, BERTH_FILTER_NAMES, value, &desc->filter);
    case FIT:
        return read_choice(key, BERTH_FIT_NAMES, value, &desc->fit);
    case ORDER:
        return read_choice(key, BERTH_ORDER_NAMES, value, &desc->order);
    default:
        return read_choice(key, BERTH_LAYOUT_NAMES, value, &desc->layout);
    }
}

PyObject *berth_py_read_frame_options(PyObject *keywords, berth_frame_desc *desc,
                                      bool *has_layout) {
    memset(desc, 0, sizeof *desc);
    desc->struct_size = sizeof *desc;
    *has_layout = false;
    PyObject *rest = PyDict_New();
    PyObject *key = NULL;
    PyObject *value = NULL;
    for (Py_ssize_t at = 0; rest && keywords && PyDict_Next(keywords, &at, &key, &value);) {
        const char *name = PyUnicode_AsUTF8AndSize(key, NULL);
        int option = name ? berth_names_find(option_names, name) : -1;
        *has_layout = *has_layout || option == LAYOUT;
        if (!name || !(option < 0 ? PyDict_SetItem(rest, key, value) == 0
                                  : read_option(option, name, value, desc)))
            Py_CLEAR(rest);
    }
    return rest;
}

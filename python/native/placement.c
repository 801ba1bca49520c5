/* Where a picture landed in a tensor: a named tuple that maps boxes back to the frame. */
#include "module.h"

enum { CROP_FIELD = 4 };

static PyTypeObject *placement_type;

PyObject *berth_py_placement_new(berth_frame_placement placement) {
    berth_rectangle picture = placement.picture;
    berth_rectangle crop = placement.crop;
    PyObject *fields[] = {PyLong_FromLong(picture.x), PyLong_FromLong(picture.y),
                          PyLong_FromUnsignedLong(picture.width),
                          PyLong_FromUnsignedLong(picture.height),
                          Py_BuildValue("iiII", crop.x, crop.y, crop.width, crop.height)};
    PyObject *self = PyErr_Occurred() ? NULL : PyStructSequence_New(placement_type);
    for (int i = 0; i <= CROP_FIELD; i++)
        if (self)
            PyStructSequence_SetItem(self, i, fields[i]);
        else
            Py_XDECREF(fields[i]);
    return self;
}

static PyObject *to_frame(PyObject *self, PyObject *points) {
    berth_frame_placement placement;
    if (!berth_py_read_box(self, &placement.picture) ||
        !berth_py_read_box(PyStructSequence_GetItem(self, CROP_FIELD), &placement.crop))
        return NULL;
    PyObject *numpy = PyImport_ImportModule("numpy");
    PyObject *given = numpy ? PyObject_CallMethod(numpy, "asarray", "Os", points, "float32") : NULL;
    PyObject *array = given ? PyObject_CallMethod(given, "copy", NULL) : NULL;
    Py_XDECREF(given);
    Py_XDECREF(numpy);
    Py_buffer view;
    if (!array || PyObject_GetBuffer(array, &view, PyBUF_CONTIG) != 0) {
        Py_XDECREF(array);
        return NULL;
    }
    if (view.ndim > 0 && view.shape[view.ndim - 1] % 2 == 0) {
        berth_frame_map_back(&placement, view.buf, (size_t)view.len / sizeof(float[2]));
    } else {
        PyErr_SetString(PyExc_ValueError, "the last axis must hold pairs of x and y");
        Py_CLEAR(array);
    }
    PyBuffer_Release(&view);
    return array;
}

bool berth_py_placement_add(PyObject *module) {
    static PyStructSequence_Field fields[] = {
        {"x", NULL},
        {"y", NULL},
        {"width", NULL},
        {"height", NULL},
        {"crop", "The part of the frame that the picture shows."},
        {0},
    };
    static PyStructSequence_Desc desc = {"onnxruntime_ep_berth.Placement",
                                         "Where a picture landed in a tensor.", fields, CROP_FIELD};
    static PyMethodDef method =
        BERTH_PY_METHOD("to_frame", to_frame, METH_O,
                        "Points or corners of boxes, from the tensor's pixels to the frame's.");
    placement_type = PyStructSequence_NewType(&desc);
    PyObject *bound = placement_type ? PyDescr_NewMethod(placement_type, &method) : NULL;
    bool added = bound &&
                 PyObject_SetAttrString((PyObject *)placement_type, method.ml_name, bound) == 0 &&
                 PyModule_AddType(module, placement_type) == 0;
    Py_XDECREF(bound);
    return added;
}

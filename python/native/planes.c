/* Converts a frame whose planes are another library's buffers, where they lie. */
#include "module.h"

enum { MAX_PLANES = 3 };

bool berth_py_borrow(berth_device *device, void *data, size_t size, bool writable,
                     berth_memory **memory) {
    berth_memory_desc desc = {sizeof desc, BERTH_MEMORY_HOST_POINTER, .pointer = data, .size = size,
                              .flags =
                                  BERTH_MEMORY_UNCHECKED | (writable ? 0 : BERTH_MEMORY_READ_ONLY)};
    return berth_py_check(berth_memory_import(device, &desc, memory));
}

/* One memory spans all the buffers and the gaps between them, so each plane is checked here. */
static bool map_planes(const Py_buffer *buffers, berth_plane_layout *layouts,
                       const berth_image_desc *desc, berth_py_frame *frame) {
    uintptr_t start = UINTPTR_MAX;
    uintptr_t end = 0;
    for (size_t i = 0; i < desc->layout_count; i++) {
        start = Py_MIN(start, (uintptr_t)buffers[i].buf);
        end = Py_MAX(end, (uintptr_t)buffers[i].buf + (size_t)buffers[i].len);
    }
    for (size_t i = 0; i < desc->layout_count; i++)
        layouts[i].offset = (uintptr_t)buffers[i].buf - start;
    berth_memory *memory = NULL;
    bool mapped = berth_py_borrow(frame->device, (void *)start, end - start, false, &memory) &&
                  berth_py_check(berth_image_map(memory, desc, &frame->image));
    berth_memory_release(memory);
    for (uint32_t i = 0; mapped && i < desc->layout_count; i++) {
        berth_plane plane = {.struct_size = sizeof plane};
        if (!berth_py_check(berth_image_plane(frame->image, 0, i, &plane)))
            return false;
        size_t size = (plane.height - 1) * plane.row_pitch +
                      (size_t)plane.width * plane.channels * plane.sample_size;
        mapped = size <= (size_t)buffers[i].len;
        if (!mapped)
            PyErr_Format(PyExc_ValueError, "plane %u has %zd bytes, but needs %zu", i,
                         buffers[i].len, size);
    }
    return mapped;
}

PyObject *berth_py_planes_to_tensor(PyObject *module, PyObject *arguments, PyObject *keywords) {
    (void)module;
    berth_plane_layout layouts[MAX_PLANES] = {0};
    berth_image_desc desc = {sizeof desc, .layouts = layouts};
    const char *format = NULL;
    PyObject *planes = NULL;
    PyObject *tensor = NULL;
    berth_py_frame frame = {0};
    if (!PyArg_ParseTuple(arguments, "sO&O&O!O:to_tensor", &format, berth_py_to_count, &desc.width,
                          berth_py_to_count, &desc.height, &PyTuple_Type, &planes, &tensor) ||
        !berth_py_choose("format", BERTH_FORMAT_NAMES, format, &desc.format) ||
        !berth_py_check(berth_device_find("cpu", &frame.device)))
        return NULL;
    if (PyObject_TypeCheck(tensor, berth_py_tensor_type))
        frame.device = ((berth_py_tensor *)tensor)->owner->device;
    if (!berth_py_is_host(frame.device) || (keywords && PyDict_GetItemString(keywords, "stream")))
        return PyErr_Format(PyExc_ValueError, "a stream or a GPU needs a berth.Image");
    if (PyTuple_Size(planes) < 1 || PyTuple_Size(planes) > MAX_PLANES)
        return PyErr_Format(PyExc_ValueError, "a frame has from one to three planes");
    frame.width = desc.width;
    frame.height = desc.height;
    Py_buffer buffers[MAX_PLANES];
    size_t *count = &desc.layout_count;
    while ((Py_ssize_t)*count < PyTuple_Size(planes) &&
           PyArg_Parse(PyTuple_GetItem(planes, (Py_ssize_t)*count),
                       "(y*O&);a plane is (buffer, pitch)", &buffers[*count], berth_py_to_size,
                       &layouts[*count].row_pitch))
        ++*count;
    PyObject *rest = PyErr_Occurred() ? NULL : PyTuple_Pack(1, tensor);
    PyObject *result = rest && map_planes(buffers, layouts, &desc, &frame)
                           ? berth_py_convert(&frame, rest, keywords, true)
                           : NULL;
    Py_XDECREF(rest);
    berth_image_release(frame.image);
    for (size_t i = 0; i < *count; i++)
        PyBuffer_Release(&buffers[i]);
    return result;
}

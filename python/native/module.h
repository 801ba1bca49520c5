/* libberth for Python, on the stable ABI. _berth.pyi is the reference of what it offers. */
#ifndef BERTH_PYTHON_MODULE_H
#define BERTH_PYTHON_MODULE_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "base/element.h"
#include "base/names.h"

#include <berth/berth.h>

#include <math.h>
#include <stdlib.h>

typedef struct berth_py_memory {
    PyObject base;
    berth_memory *memory;
    berth_device *device;
    /* How another process imports it. The handle is -1 until it is asked for. */
    berth_handle handle;
    berth_memory_type type;
    uint32_t flags;
    /* A framework has had it on the GPU. Its work may outlast its tensor, so this stays set. */
    bool exported;
    /* On the host. The plugin sees only its addresses, so a run's sync calls are made here. */
    bool dma_buf;
} berth_py_memory;

typedef struct berth_py_tensor {
    PyObject base;
    berth_py_memory *owner;
    size_t offset;
    int32_t type;
    int rank;
    Py_ssize_t shape[BERTH_MAX_TENSOR_RANK], strides[BERTH_MAX_TENSOR_RANK]; /* in bytes */
    Py_ssize_t size, extent; /* of its elements, and from the first to the end of the last */
    bool dense;
} berth_py_tensor;

typedef struct berth_py_semaphore {
    PyObject base;
    berth_semaphore *semaphore;
    berth_device *device;
    berth_handle handle;
    berth_semaphore_type type;
} berth_py_semaphore;

typedef struct berth_py_stream {
    PyObject base;
    berth_stream *stream;
    berth_device *device;
    /* For run.c. */
    struct berth_py_bridge *bridge;
    PyObject *sessions; /* each with the value that its latest run ends with */
    uint64_t runs;
    bool in_run;
} berth_py_stream;

extern PyType_Spec berth_py_memory_spec, berth_py_tensor_spec, berth_py_image_spec,
    berth_py_semaphore_spec, berth_py_stream_spec, berth_py_client_spec;
extern PyTypeObject *berth_py_memory_type, *berth_py_tensor_type, *berth_py_image_type,
    *berth_py_semaphore_type, *berth_py_stream_type, *berth_py_client_type;

/* Wherever a function here returns NULL or false, it has raised an exception. */

/* support.c */

#define BERTH_PY_METHOD(name, function, flags, doc) \
    { name, (PyCFunction)(void (*)(void))(function), flags, PyDoc_STR(doc) }
#define BERTH_PY_KEYWORDS (METH_VARARGS | METH_KEYWORDS)
#define BERTH_PY_SEALED (Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION)
#define BERTH_PY_PARSE(arguments, keywords, format, names, ...) \
    PyArg_ParseTupleAndKeywords(arguments, keywords, format, (char **)(names), __VA_ARGS__)

extern PyObject *berth_py_failed_error;

bool berth_py_check(berth_status status);
/* None, or the exception. */
PyObject *berth_py_result(berth_status status);
void berth_py_free(void *object);

/* Converters for "O&". */
int berth_py_to_size(PyObject *number, void *size);
int berth_py_to_count(PyObject *number, void *count); /* a uint32_t */
int berth_py_to_value(PyObject *number, void *value); /* a uint64_t */
int berth_py_to_timeout(PyObject *seconds, void *nanoseconds);
int berth_py_to_device(PyObject *name, void *device);
int berth_py_to_handle(PyObject *file, void *handle);
int berth_py_to_stream(PyObject *stream, void *result); /* a berth_stream *, NULL for None */

/* Leaves `value` as it is for a NULL word. `names` is one of base/names.h. */
bool berth_py_choose(const char *what, const char *names, const char *word, void *value);
PyObject *berth_py_name_of(const char *names, int value);
bool berth_py_duplicate(berth_handle handle, berth_handle *duplicate);

/* Calls `attempt` without the GIL, in slices between which signals are handled, for as long as it
 * returns `again`. */
typedef berth_status berth_py_attempt(void *argument, uint64_t timeout_ns);
bool berth_py_wait(berth_py_attempt *attempt, void *argument, berth_status again,
                   uint64_t timeout_ns);

/* memory.c */

/* Takes the reference, also on failure. */
berth_py_memory *berth_py_memory_wrap(berth_memory *memory, berth_device *device);
berth_status berth_py_access(const berth_memory *memory, bool write, bool begin);
bool berth_py_is_host(const berth_device *device);
bool berth_py_check_host(const berth_py_memory *memory);
/* berth_device_synchronize, without the GIL. */
bool berth_py_synchronize(berth_device *device, berth_device_streams streams);
/* Waits for the frameworks that this memory was exported to. DLPack tells only which stream was
 * current then, and they may since have used any other, or destroyed that one. */
bool berth_py_await_frameworks(const berth_py_memory *memory);

/* tensor.c */

/* `strides` may be NULL. Refuses a tensor that leaves the memory. */
PyObject *berth_py_tensor_new(berth_py_memory *owner, size_t offset, int32_t type, int rank,
                              const int64_t *dims, const int64_t *strides);
PyObject *berth_py_memory_tensor(berth_py_memory *owner, PyObject *arguments, PyObject *keywords);
bool berth_py_read_dims(PyObject *sequence, int64_t *dims, int *rank);
/* It names no owner. */
Py_buffer berth_py_tensor_view(berth_py_tensor *self);
PyObject *berth_py_tuple_of(const Py_ssize_t *numbers, int count);

static inline char *berth_py_tensor_data(const berth_py_tensor *tensor) {
    return (char *)berth_memory_data(tensor->owner->memory) + tensor->offset;
}

/* semaphore.c */

/* Whether a semaphore has been imported on a GPU, where a wait for it blocks every free. */
extern bool berth_py_gpu_may_wait;

/* dlpack_export.c */

PyObject *berth_py_dlpack(berth_py_tensor *self, PyObject *arguments, PyObject *keywords);
PyObject *berth_py_dlpack_device(berth_py_tensor *self, PyObject *unused);

/* dlpack_import.c */

/* Another library's array. `view` points into this struct. */
typedef struct berth_py_array {
    Py_buffer view;
    Py_ssize_t shape[PyBUF_MAX_NDIM], strides[PyBUF_MAX_NDIM];
    int32_t type;          /* 0 for one that we lack */
    berth_device *device;  /* NULL where the host can reach it */
    berth_device *ordered; /* whose default stream now waits for its producer, if any */
} berth_py_array;

/* Returns the object that keeps the array alive, or None for a value that is not one of a GPU and
 * either has the buffer protocol or lacks DLPack. */
PyObject *berth_py_dlpack_import(PyObject *value, berth_py_array *array);

/* image.c */

PyObject *berth_py_memory_image(berth_py_memory *owner, PyObject *arguments, PyObject *keywords);

/* frame.c */

enum { BERTH_PY_MAX_LAYOUTS = 3 * 32 };

/* Sets the format and the layouts of an image whose size is set. */
bool berth_py_read_layouts(const char *format, size_t pitch, PyObject *planes,
                           berth_plane_layout *layouts, berth_image_desc *desc);
/* Returns a dict of the keywords that are not among them. */
PyObject *berth_py_read_frame_options(PyObject *keywords, berth_frame_desc *desc, bool *has_layout);

/* x, y, width and height. Edges that lie between pixels move to the nearest. */
bool berth_py_read_box(PyObject *value, berth_rectangle *box);

/* convert.c */

typedef struct berth_py_frame {
    berth_image *image;
    uint32_t width, height;
    berth_device *device;
    const berth_py_memory *owner; /* NULL for another library's frame */
} berth_py_frame;

bool berth_py_is_list_of_boxes(PyObject *crop);
/* `*room` is the most that there may be, and becomes their number. PyMem_Free the result. */
bool berth_py_read_boxes(PyObject *crops, Py_ssize_t *room, berth_rectangle **result);
/* Of an Image. It is in image.c. */
berth_py_frame berth_py_frame_of(PyObject *object);

/* to_tensor or from_tensor. */
PyObject *berth_py_convert(const berth_py_frame *frame, PyObject *arguments, PyObject *keywords,
                           bool to_tensor);

/* planes.c */

/* Host memory that the caller keeps alive. */
bool berth_py_borrow(berth_device *device, void *data, size_t size, bool writable,
                     berth_memory **memory);
PyObject *berth_py_planes_to_tensor(PyObject *module, PyObject *arguments, PyObject *keywords);

/* placement.c */

bool berth_py_placement_add(PyObject *module);
PyObject *berth_py_placement_new(berth_frame_placement placement);

/* describe.c */

/* 0 for one that we lack. */
int32_t berth_py_buffer_type(const Py_buffer *view);
PyObject *berth_py_describe(PyObject *module, PyObject *arguments);

/* run.c */

PyObject *berth_py_stream_run(berth_py_stream *self, PyObject *arguments);
/* Lets go of what queued runs needed, once they are over. */
void berth_py_stream_release_runs(berth_py_stream *self, bool failed);

#endif

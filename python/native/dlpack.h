/* DLPack's ABI, in version 1 and in the one before it, which has no number. */
#ifndef BERTH_PYTHON_DLPACK_H
#define BERTH_PYTHON_DLPACK_H

#include "module.h"

enum {
    DLPACK_CPU = 1,
    DLPACK_CUDA = 2,
    DLPACK_CUDA_HOST = 3,
    DLPACK_ROCM = 10,
    DLPACK_ROCM_HOST = 11,
    DLPACK_CUDA_MANAGED = 13,
};
enum { DLPACK_READ_ONLY = 1, DLPACK_IS_COPIED = 2 };

/* NumPy's kind for each of DLPack's codes of type. */
#define DLPACK_KINDS "iuf...b"

/* The names of capsules. Whoever takes the tensor puts "used_" before them. */
#define DLPACK_UNVERSIONED "dltensor"
#define DLPACK_VERSIONED "dltensor_versioned"

typedef struct dlpack_device {
    int32_t type, id;
} dlpack_device;

typedef struct dlpack_tensor {
    void *data;
    dlpack_device device;
    int32_t rank;
    uint8_t code, bits;
    uint16_t lanes;
    int64_t *shape, *strides; /* in elements */
    uint64_t byte_offset;
} dlpack_tensor;

typedef struct dlpack_unversioned {
    dlpack_tensor tensor;
    void *context;
    void (*deleter)(struct dlpack_unversioned *);
} dlpack_unversioned;

typedef struct dlpack_versioned {
    uint32_t major, minor;
    void *context;
    void (*deleter)(struct dlpack_versioned *);
    uint64_t flags;
    dlpack_tensor tensor;
} dlpack_versioned;

/* A capsule's destructor, which deletes a tensor that nobody has taken from it. */
void berth_py_dlpack_delete(PyObject *capsule);

#endif

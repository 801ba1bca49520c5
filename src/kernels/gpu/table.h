/* Every GPU kernel, and how it is compiled, loaded and launched. The columns are the fields of
 * berth_gpu_kernel_desc, in backends/gpu/kernel.h. */
#ifndef BERTH_KERNELS_GPU_TABLE_H
#define BERTH_KERNELS_GPU_TABLE_H

#include "kernels/gpu/arguments.h"

// clang-format off
#define BERTH_GPU_KERNELS(X) \
    /* name           module threads            resident shared  architecture cluster dependent */ \
    X(convert_plane,  IMAGE, BERTH_GPU_THREADS, 2,       0,      0,           1,      false) \
    X(convert_frame,  IMAGE, BERTH_GPU_THREADS, 2,       0,      0,           1,      false) \
    X(write_frame,    IMAGE, BERTH_GPU_THREADS, 2,       0,      0,           1,      false) \
    X(attend,         STEP,  BERTH_GPU_THREADS, 2,       0,      0,           1,      false) \
    X(attend_halves,  STEP,  BERTH_GPU_THREADS, 2,       0,      80,          1,      false) \
    X(depthwise,      STEP,  BERTH_GPU_THREADS, 2,       0,      0,           1,      false) \
    X(finish,         STEP,  BERTH_GPU_THREADS, 2,       0,      0,           1,      false) \
    X(gather,         STEP,  BERTH_GPU_THREADS, 2,       0,      0,           1,      false) \
    X(map_floats,     STEP,  BERTH_GPU_THREADS, 2,       0,      0,           1,      false) \
    X(map_mixed,      STEP,  BERTH_GPU_THREADS, 2,       0,      0,           1,      false) \
    X(normalize,      STEP,  BERTH_GPU_THREADS, 2,       0,      0,           1,      false) \
    X(overlap,        STEP,  BERTH_GPU_THREADS, 2,       0,      0,           1,      false) \
    X(pack,           STEP,  BERTH_GPU_THREADS, 2,       0,      0,           1,      false) \
    X(pool,           STEP,  BERTH_GPU_THREADS, 2,       0,      0,           1,      false) \
    X(product,        STEP,  BERTH_GPU_THREADS, 2,       0,      0,           1,      false) \
    X(product_halves, STEP,  BERTH_GPU_THREADS, 2,       0,      80,          1,      false) \
    X(reduce,         STEP,  BERTH_GPU_THREADS, 2,       0,      0,           1,      false) \
    X(softmax,        STEP,  BERTH_GPU_THREADS, 2,       0,      0,           1,      false) \
    X(unpack,         STEP,  BERTH_GPU_THREADS, 2,       0,      0,           1,      false)
// clang-format on

#define BERTH_GPU_KERNEL_ID(name, ...) berth_gpu_kernel_##name,
typedef enum berth_gpu_kernel {
    BERTH_GPU_KERNELS(BERTH_GPU_KERNEL_ID) BERTH_GPU_KERNEL_COUNT
} berth_gpu_kernel;

/* For each kernel's launch bounds. */
#define BERTH_GPU_KERNEL_BOUNDS(name, module, threads, resident, ...) \
    berth_gpu_threads_of_##name = (threads), berth_gpu_resident_blocks_of_##name = (resident),
enum { BERTH_GPU_KERNELS(BERTH_GPU_KERNEL_BOUNDS) };

#endif

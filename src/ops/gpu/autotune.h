/* Finding the fastest way to run one layer, by measuring. */
#ifndef BERTH_OPS_GPU_AUTOTUNE_H
#define BERTH_OPS_GPU_AUTOTUNE_H

#include "ops/gpu/gemm.h"

typedef struct berth_gpu_choice {
    berth_gpu_candidate kernel; /* our fastest, which also stands in for the library */
    berth_gpu_call *call;       /* where a library has won; the caller destroys it */
    char notes[160];            /* the measured times, for the log */
} berth_gpu_choice;

/* Only while no wait is pending. Without `tries_kernels`, the launch's kernel is taken for our
 * fastest. `layer` is NULL to leave the libraries out. */
berth_status berth_gpu_autotune(berth_gpu *gpu, const berth_gpu_launch *launch, bool tries_kernels,
                                const berth_gpu_layer *layer, berth_gpu_choice *choice);

#endif

/* Squeeze-and-excite as two launches instead of four: see kernels/gpu/excite.c. */
#ifndef BERTH_OPS_GPU_EXCITE_H
#define BERTH_OPS_GPU_EXCITE_H

#include "ops/gpu/launch.h"

enum { BERTH_GPU_EXCITE_STEPS = 4, BERTH_GPU_EXCITE_LAUNCHES = 2 };

/* Turns a mean, two products in halves and a multiplication into the first two of these. */
void berth_gpu_excite_merge(berth_gpu_launch launches[BERTH_GPU_EXCITE_STEPS]);
/* Does that wherever it can, and returns how many launches are left. */
size_t berth_gpu_excite_merge_all(const berth_gpu *gpu, berth_gpu_launch *launches, size_t count);

#endif

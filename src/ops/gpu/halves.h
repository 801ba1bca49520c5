/* Which tensors of a plan are in halves. kernels/gpu/operands.h says how they keep their range. */
#ifndef BERTH_OPS_GPU_HALVES_H
#define BERTH_OPS_GPU_HALVES_H

#include "ops/gpu/launch.h"

/* Whether a kernel could read this in halves, so many at a time along the axis. Any step can write
 * them, so that is up to where the tensor lies. */
bool berth_gpu_may_be_in_halves(const berth_tensor *tensor, int axis, int64_t run);

/* What one buffer's readers take. */
typedef struct berth_gpu_buffer_use {
    bool has_halves;
    size_t last_float_reader;
} berth_gpu_buffer_use;

/* Follows the launches' kernels, so it is called again when those change. `uses` has room for one
 * for each step of the schedule. Returns the end of the last buffer in scratch that has halves. */
size_t berth_gpu_choose_halves(berth_gpu_launch *launches, size_t count,
                               berth_gpu_buffer_use *uses);

#endif

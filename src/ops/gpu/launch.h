/* A step as a GPU runs it: one kernel, or two. */
#ifndef BERTH_OPS_GPU_LAUNCH_H
#define BERTH_OPS_GPU_LAUNCH_H

#include "backends/gpu/queue.h"
#include "graph/schedule.h"
#include "ops/gpu/library.h"

#define BERTH_GPU_KERNEL_ID(name, type) berth_gpu_kernel_##name,
typedef enum berth_gpu_kernel { BERTH_GPU_STEP_KERNELS(BERTH_GPU_KERNEL_ID) } berth_gpu_kernel;

enum { BERTH_GPU_OPERANDS = BERTH_GPU_INPUTS + 1, BERTH_GPU_LAUNCHES_PER_STEP = 2 };

typedef union berth_gpu_argument {
    berth_gpu_operands operands;
    berth_gpu_attend attend;
    berth_gpu_finish finish;
    berth_gpu_gather gather;
    berth_gpu_map map;
    berth_gpu_overlap overlap;
    berth_gpu_pack pack;
    berth_gpu_product product;
    berth_gpu_reduce reduce;
    berth_gpu_rows rows;
    berth_gpu_window window;
} berth_gpu_argument;

typedef struct berth_gpu_launch {
    const berth_step *step;
    berth_gpu_kernel kernel;
    uint32_t blocks;
    /* The inputs and then the output. NULL stands for `packed`. */
    const berth_tensor *operands[BERTH_GPU_OPERANDS];
    const void *packed; /* a constant filter; NULL for one that the launch before has packed */
    size_t packed_bytes, partial_bytes; /* of scratch */
    berth_gpu_argument argument;

    /* Of a product that has been measured. */
    const char *notes;
    const berth_gpu_call *call; /* where a library is faster */
    const void *plain_filter;
} berth_gpu_launch;

static inline bool berth_gpu_is_product(const berth_gpu_launch *launch) {
    return launch->kernel == berth_gpu_kernel_product ||
           launch->kernel == berth_gpu_kernel_product_halves;
}

/* Whether a product's step multiplies in float16. */
static inline bool berth_gpu_multiplies_halves(const berth_step *step) {
    return step->node->packed ? step->node->numerics.narrow : step->node->numerics.narrow_dynamic;
}

/* Of each part of scratch. */
static inline size_t berth_gpu_aligned(size_t bytes) {
    return (size_t)berth_round_up((int64_t)bytes, 256);
}

/* What decides how steps are run. */
typedef struct berth_gpu_target {
    int processors;
} berth_gpu_target;

/* Fills in zeroed launches, and adds their number to `count`. */
berth_status berth_gpu_launches_prepare(berth_gpu_target target, const berth_step *step,
                                        berth_gpu_launch *launches, size_t *count);

/* A depthwise filter is packed as [tap][channel], and any other for a product. */
bool berth_gpu_filter_is_depthwise(const berth_tensor *filter);
berth_status berth_gpu_filter_packing(const berth_tensor *filter, bool halves,
                                      berth_gpu_pack *pack);
size_t berth_gpu_packed_bytes(const berth_gpu_pack *pack);

/* How a product is shared out, as in berth_gpu_product. */
enum { BERTH_GPU_WARP_BITS = 3 };
typedef struct berth_gpu_cut {
    uint32_t column_bits, row_bits, slices;
} berth_gpu_cut;

/* Both change the launch, and return a guess at its cycles: infinity for a cut that cannot run. */
double berth_gpu_product_cut(berth_gpu_target target, berth_gpu_launch *launch, berth_gpu_cut cut);
double berth_gpu_product_guess_slices(berth_gpu_target target, berth_gpu_launch *launch,
                                      berth_gpu_cut *cut);

/* For berth_gpu_launches_prepare. */

berth_status berth_gpu_check_count(int64_t count);
/* Adds an axis outside those that are there, or joins it to the last. */
void berth_gpu_loops_add(berth_gpu_loops *loops, int64_t size,
                         const int64_t strides[BERTH_GPU_OPERANDS]);
/* The step's input 0 under its window. */
berth_gpu_image berth_gpu_image_of(const berth_step *step, int64_t channels);
/* Whether every axis but this one steps by whole vec4s. */
bool berth_gpu_steps_by_vec4s(const berth_tensor *tensor, int axis);
berth_status berth_gpu_prepare_product(berth_gpu_target target, berth_gpu_launch *launches,
                                       size_t *count);

#endif

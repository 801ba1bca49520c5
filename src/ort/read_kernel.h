/* Reads what ORT tells a kernel of its node into a graph of ours. */
#ifndef BERTH_ORT_READ_KERNEL_H
#define BERTH_ORT_READ_KERNEL_H

#include "ort/read_graph.h"

enum { BERTH_ORT_KERNEL_INPUTS = 9 };

typedef struct berth_ort_kernel_constants {
    /* With data, for each input whose values are known. */
    berth_operand tensors[BERTH_ORT_KERNEL_INPUTS];
    /* A bit for each of those that stays an input, and only helps to choose the precision. */
    uint32_t hints;
} berth_ort_kernel_constants;

/* `graph` starts zeroed, and is the caller's to free, also on failure. `skipped_inputs` gets a bit
 * for each of the node's inputs that is none of the graph's: a constant, or one that is left out.
 */
OrtStatus *berth_ort_read_kernel(const OrtKernelInfo *info,
                                 const berth_ort_kernel_constants *constants, berth_graph *graph,
                                 uint32_t *skipped_inputs);

#endif

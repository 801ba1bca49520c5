/* Reads what ORT tells a kernel of its node into a graph of ours. */
#ifndef BERTH_ORT_READ_KERNEL_H
#define BERTH_ORT_READ_KERNEL_H

#include "ort/read_graph.h"

enum { BERTH_ORT_WEIGHT_INPUT = 1, BERTH_ORT_BIAS_INPUT };

typedef struct berth_ort_kernel_constants {
    berth_operand weight;
    berth_operand bias; /* optional; it stays an input, and only helps to choose the precision */
} berth_ort_kernel_constants;

/* `graph` starts zeroed, and is the caller's to free, also on failure. Its inputs are the node's,
 * but for the weight if that is given, which is then a constant. */
OrtStatus *berth_ort_read_kernel(const OrtKernelInfo *info,
                                 const berth_ort_kernel_constants *constants, berth_graph *graph);

#endif

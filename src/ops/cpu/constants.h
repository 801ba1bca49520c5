/* Takes over a graph's constants: filters are packed, and the rest is copied. */
#ifndef BERTH_OPS_CPU_CONSTANTS_H
#define BERTH_OPS_CPU_CONSTANTS_H

#include "ops/cpu/filter.h"
#include "weights/weights.h"

/* Afterwards the graph borrows no data. */
berth_status berth_constants_load(const berth_cpu *cpu, berth_graph *graph,
                                  const berth_weight_options *options, berth_weights *weights);

#endif

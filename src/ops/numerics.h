/* Decides, from a graph's constants, which faster and less exact methods each node may use. */
#ifndef BERTH_OPS_NUMERICS_H
#define BERTH_OPS_NUMERICS_H

#include "graph/operator.h"
#include "ops/program.h"

/* Sets each node's `numerics`. The constants must still have their data. */
berth_status berth_numerics_choose(berth_graph *graph, const berth_program_options *options,
                                   bool has_16_bit_products);

/* One group's part of the balance, or NULL. */
static inline const float *berth_balance_of_group(const berth_numerics *numerics,
                                                  const berth_tensor *filter, int64_t group) {
    int64_t depth = berth_tensor_span(filter, BERTH_FILTER_Y, BERTH_FILTER_RANK);
    return numerics->balance ? numerics->balance + group * depth : NULL;
}

#endif

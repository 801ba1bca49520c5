/* Decides, from a graph's constants, which faster and less exact methods each node may use. */
#ifndef BERTH_OPS_NUMERICS_H
#define BERTH_OPS_NUMERICS_H

#include "graph/operator.h"
#include "graph/tensor.h"
#include "ops/program.h"

/* Sets each node's `numerics`. The constants must still have their data. */
berth_status berth_numerics_choose(berth_graph *graph, const berth_program_options *options,
                                   bool has_16_bit_products);

/* Its part for a node whose constant filter is of bytes. */
void berth_numerics_choose_for_integers(berth_node *node, const berth_tensor *filter);

#endif

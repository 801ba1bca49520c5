/* Weights that are quantised in blocks. */
#ifndef BERTH_GRAPH_LOWER_BLOCKS_H
#define BERTH_GRAPH_LOWER_BLOCKS_H

#include "graph/schedule.h"

/* Checks each MatMulNBits against its attributes, and gives it its filter_blocks. On a device with
 * no product for those, its weights become floats instead. The graph is then to be pruned. */
berth_status berth_graph_prepare_blocks(berth_graph *graph, const berth_schedule_options *options);

#endif

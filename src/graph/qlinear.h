/* Operators that take quantised tensors with their scales, such as QLinearConv. */
#ifndef BERTH_GRAPH_QLINEAR_H
#define BERTH_GRAPH_QLINEAR_H

#include "graph/schedule.h"

/* Rewrites each as the QDQ format has it: DequantizeLinear nodes, the plain operator, and for most
 * QuantizeLinear. So it does a product of integers that the device has no kernel for. The graph
 * must be pruned after. */
berth_status berth_graph_expand_qlinear(berth_graph *graph, const berth_schedule_options *options);

/* Why such a node can't be rewritten, or NULL. */
const char *berth_qlinear_objection(const berth_node *node);

#endif

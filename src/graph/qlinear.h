/* Operators that take and give quantised tensors with their scales, such as QLinearConv. */
#ifndef BERTH_GRAPH_QLINEAR_H
#define BERTH_GRAPH_QLINEAR_H

#include "graph/graph.h"

/* Rewrites each as the QDQ format has it: DequantizeLinear nodes, the plain operator, and
 * QuantizeLinear. The graph must be pruned after. */
berth_status berth_graph_expand_qlinear(berth_graph *graph);

#endif

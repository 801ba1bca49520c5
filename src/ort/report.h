/* What the plugin tells of its work: as sentences in ONNX Runtime's log, and as events for the
 * listener of berth_ep_set_listener. Each function accepts a NULL logger. */
#ifndef BERTH_ORT_REPORT_H
#define BERTH_ORT_REPORT_H

#include "ops/program.h"
#include "ort/api.h"

bool berth_ort_report_has_listener(void);

/* Once the graph has been partitioned. */
void berth_ort_report_placement(const OrtLogger *logger, const berth_node *node,
                                const berth_placement *placement);
void berth_ort_report_layer(const OrtLogger *logger, const berth_layer_report *layer);
/* A NULL device is the host. */
void berth_ort_report_copy(const OrtLogger *logger, size_t bytes, const char *from_device,
                           const char *to_device);

#endif

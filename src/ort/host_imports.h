/* Memory that was imported for `cpu`, which ONNX Runtime's own nodes use by its bare address. No
 * provider is told which tensors a run has, so a run with such nodes takes care of every import
 * that has a tensor:
 * - a dma-buf gets its sync calls around the run;
 * - an input-only import can be written meanwhile, but only as a copy, and the run then fails. */
#ifndef BERTH_ORT_HOST_IMPORTS_H
#define BERTH_ORT_HOST_IMPORTS_H

#include "core/memory.h"
#include "ort/ep.h"

/* Call these for each tensor. Both accept any memory, or NULL. */
berth_status berth_ort_host_imports_add(berth_memory *memory);
void berth_ort_host_imports_remove(const berth_memory *memory);
bool berth_ort_host_imports_exist(void);

/* Call these around a run, on its thread. */
void berth_ort_host_imports_begin(const berth_ort_ep *ep);
berth_status berth_ort_host_imports_end(const berth_ort_ep *ep);
/* Whether this thread's run has made the sync calls. A second start could drop from the cache what
 * ONNX Runtime's nodes have written. */
bool berth_ort_host_imports_are_synced(void);

#endif

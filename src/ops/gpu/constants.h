/* A region's constants on a GPU. */
#ifndef BERTH_OPS_GPU_CONSTANTS_H
#define BERTH_OPS_GPU_CONSTANTS_H

#include "ops/gpu/launch.h"
#include "ops/plan.h"

/* Planning may read any constant that is no filter, so each of those is on the host too. */
typedef struct berth_gpu_mirror {
    const void *host, *device;
} berth_gpu_mirror;

typedef struct berth_gpu_constants {
    berth_weights on_host;
    berth_gpu_mirror *mirrors; /* by their address on the host */
    size_t mirror_count;
} berth_gpu_constants;

/* A node's `packed` then points to its filter's address. Release `on_host`, also on failure. */
berth_status berth_gpu_constants_load(berth_program *program, berth_gpu_constants *constants);
/* NULL for data that is not the model's own, but was made while planning. */
const void *berth_gpu_constants_find(const berth_gpu_constants *constants, const void *host);

/* Memory that holds a copy of these bytes by the time this returns. */
berth_status berth_gpu_upload(berth_device *device, const void *bytes, size_t size,
                              berth_memory **memory);

#endif

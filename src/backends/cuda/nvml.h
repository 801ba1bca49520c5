/* The part of NVIDIA's management library that we use, declared as in backends/gpu/driver.h. */
#ifndef BERTH_BACKENDS_CUDA_NVML_H
#define BERTH_BACKENDS_CUDA_NVML_H

#include "backends/gpu/driver.h"

enum { BERTH_NVML_NOT_SUPPORTED = 3 };

typedef struct berth_nvml_place {
    char short_text[16];
    uint32_t domain, bus, slot, product, board;
    char text[32];
} berth_nvml_place;

// clang-format off
#define BERTH_NVML_CALLS(X) \
    X(open, nvmlInit_v2, , void) \
    X(close, nvmlShutdown, , void) \
    X(count, nvmlDeviceGetCount_v2, , unsigned *) \
    X(get, nvmlDeviceGetHandleByIndex_v2, , unsigned, void **) \
    X(name, nvmlDeviceGetName, , void *, char *, unsigned) \
    X(uuid, nvmlDeviceGetUUID, , void *, char *, unsigned) \
    X(place, nvmlDeviceGetPciInfo_v3, , void *, berth_nvml_place *) \
    X(version, nvmlDeviceGetCudaComputeCapability, , void *, int *, int *) \
    X(partitioned, nvmlDeviceGetMigMode, , void *, unsigned *, unsigned *)
// clang-format on

#endif

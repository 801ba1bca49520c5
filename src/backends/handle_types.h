/* The handle types that each system has, as masks of BERTH_BIT, and its names for the drivers. */
#ifndef BERTH_BACKENDS_HANDLE_TYPES_H
#define BERTH_BACKENDS_HANDLE_TYPES_H

#include "core/backend.h"

#define BERTH_MEMORY_BIT(name) BERTH_BIT(BERTH_MEMORY_##name)
#define BERTH_SEMAPHORE_BIT(name) BERTH_BIT(BERTH_SEMAPHORE_##name)

enum {
    BERTH_DIRECT3D_MEMORY = BERTH_MEMORY_BIT(D3D12_HEAP) | BERTH_MEMORY_BIT(D3D12_RESOURCE) |
                            BERTH_MEMORY_BIT(D3D11_RESOURCE) | BERTH_MEMORY_BIT(D3D11_RESOURCE_KMT),
};

#ifdef _WIN32

enum {
    BERTH_SYSTEM_MEMORY =
        BERTH_MEMORY_BIT(OPAQUE_WIN32) | BERTH_MEMORY_BIT(OPAQUE_WIN32_KMT) | BERTH_DIRECT3D_MEMORY,
    BERTH_SYSTEM_SEMAPHORES =
        BERTH_SEMAPHORE_BIT(TIMELINE_WIN32) | BERTH_SEMAPHORE_BIT(BINARY_WIN32) |
        BERTH_SEMAPHORE_BIT(BINARY_WIN32_KMT) | BERTH_SEMAPHORE_BIT(D3D12_FENCE) |
        BERTH_SEMAPHORE_BIT(D3D11_FENCE) | BERTH_SEMAPHORE_BIT(D3D11_KEYED_MUTEX) |
        BERTH_SEMAPHORE_BIT(D3D11_KEYED_MUTEX_KMT),
};

#define BERTH_CUDA_LIBRARIES "nvcuda.dll"
#define BERTH_HIP_LIBRARIES "amdhip64_7.dll", "amdhip64_6.dll"
#define BERTH_HIPRTC_LIBRARIES                                                                \
    "hiprtc0702.dll", "hiprtc0701.dll", "hiprtc0700.dll", "hiprtc0604.dll", "hiprtc0603.dll", \
        "hiprtc0602.dll", "hiprtc0601.dll"

#else

enum {
    BERTH_SYSTEM_MEMORY =
        BERTH_MEMORY_BIT(OPAQUE_FD) | BERTH_MEMORY_BIT(DMA_BUF) | BERTH_MEMORY_BIT(NVSCIBUF),
    BERTH_SYSTEM_SEMAPHORES = BERTH_SEMAPHORE_BIT(TIMELINE_FD) | BERTH_SEMAPHORE_BIT(BINARY_FD) |
                              BERTH_SEMAPHORE_BIT(SYNC_FILE) | BERTH_SEMAPHORE_BIT(NVSCISYNC),
};

#define BERTH_CUDA_LIBRARIES "libcuda.so.1"
#define BERTH_HIP_LIBRARIES "libamdhip64.so.7", "libamdhip64.so.6"
#define BERTH_HIPRTC_LIBRARIES "libhiprtc.so.7", "libhiprtc.so.6"

#endif

/* The host works these, for every device whose driver does not. */
enum {
    BERTH_HOST_SEMAPHORES = BERTH_SEMAPHORE_BIT(TIMELINE_NATIVE) |
                            BERTH_SEMAPHORE_BIT(BINARY_NATIVE) |
                            BERTH_SEMAPHORE_BIT(KEYED_MUTEX_FD) |
                            (BERTH_SYSTEM_SEMAPHORES &
                             (BERTH_SEMAPHORE_BIT(SYNC_FILE) | BERTH_SEMAPHORE_BIT(D3D12_FENCE))),
};

#endif

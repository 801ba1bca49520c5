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
/* As arguments for printf. */
#define BERTH_HIPRTC_LIBRARY(major, minor) "hiprtc%02d%02d.dll", major, minor
#define BERTH_AMD_UUID_IS_PCI_ADDRESS false

#else

enum {
    BERTH_SYSTEM_MEMORY =
        BERTH_MEMORY_BIT(OPAQUE_FD) | BERTH_MEMORY_BIT(DMA_BUF) | BERTH_MEMORY_BIT(NVSCIBUF),
    BERTH_SYSTEM_SEMAPHORES = BERTH_SEMAPHORE_BIT(TIMELINE_FD) | BERTH_SEMAPHORE_BIT(BINARY_FD) |
                              BERTH_SEMAPHORE_BIT(SYNC_FILE) | BERTH_SEMAPHORE_BIT(NVSCISYNC),
};

#define BERTH_CUDA_LIBRARIES "libcuda.so.1"
#define BERTH_HIP_LIBRARIES "libamdhip64.so.7", "libamdhip64.so.6"
#define BERTH_HIPRTC_LIBRARY(major, minor) "libhiprtc.so.%d", major
#define BERTH_AMD_UUID_IS_PCI_ADDRESS true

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

/* Devices, and the handles that they take. */
#ifndef BERTH_DEVICE_H
#define BERTH_DEVICE_H

#include <berth/status.h>

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct berth_device berth_device;

/* A file descriptor, or a HANDLE on Windows. Berth duplicates what it is given and never closes
 * the caller's own. */
typedef intptr_t berth_handle;

typedef enum berth_memory_type {
    /* What a graphics API exported. The CPU devices take any fd that can be mapped, and step over
     * the header that Mesa's software drivers put before the data. */
    BERTH_MEMORY_OPAQUE_FD = 1,
    /* A memfd, POSIX shared memory or a file, from its first byte whatever that holds. On Windows,
     * a file mapping. */
    BERTH_MEMORY_RAW_FD = 2,
    BERTH_MEMORY_DMA_BUF = 3,
    /* `pointer`, in this process. The caller keeps it valid until all work on it has finished. */
    BERTH_MEMORY_HOST_POINTER = 4,
    /* `name`, as for shm_open or OpenFileMapping. Names and paths are UTF-8. */
    BERTH_MEMORY_SHARED_NAME = 5,
    /* `name`, a file's path. */
    BERTH_MEMORY_FILE_PATH = 6,
    /* On a GPU, what Vulkan exported. The CPU devices take a file mapping's handle. */
    BERTH_MEMORY_OPAQUE_WIN32 = 7,
    /* The rest belong to GPU drivers. The CPU devices take none of them. On a GPU, a Win32 or
     * Direct3D type is a `handle`, or else, unless it is KMT, a UTF-16 name in `pointer`. An NvSci
     * type is its object, in `pointer`. */
    BERTH_MEMORY_OPAQUE_WIN32_KMT = 8,
    BERTH_MEMORY_D3D12_HEAP = 9,
    BERTH_MEMORY_D3D12_RESOURCE = 10,
    BERTH_MEMORY_D3D11_RESOURCE = 11,
    BERTH_MEMORY_D3D11_RESOURCE_KMT = 12,
    BERTH_MEMORY_NVSCIBUF = 13,
} berth_memory_type;

typedef enum berth_semaphore_type {
    /* Berth's own of that kind, or a driver's. On the CPU devices a driver's is a DRM syncobj,
     * which needs a render node. */
    BERTH_SEMAPHORE_TIMELINE_FD = 1,
    BERTH_SEMAPHORE_BINARY_FD = 2,
    /* Berth's own, on Windows too. */
    BERTH_SEMAPHORE_KEYED_MUTEX_FD = 3,
    /* A Linux fence. Only its driver signals it, once, and every wait after that passes. */
    BERTH_SEMAPHORE_SYNC_FILE = 4,
    /* Berth's own of that kind, or Vulkan's where a GPU's driver takes that. */
    BERTH_SEMAPHORE_TIMELINE_WIN32 = 5,
    BERTH_SEMAPHORE_BINARY_WIN32 = 6,
    /* The rest belong to GPU drivers, and are passed as the memory types are. The CPU devices take
     * only a D3D12 fence. */
    BERTH_SEMAPHORE_BINARY_WIN32_KMT = 7,
    BERTH_SEMAPHORE_D3D12_FENCE = 8,
    BERTH_SEMAPHORE_D3D11_FENCE = 9,
    BERTH_SEMAPHORE_D3D11_KEYED_MUTEX = 10,
    BERTH_SEMAPHORE_D3D11_KEYED_MUTEX_KMT = 11,
    /* A point's value is the address of an NvSciSyncFence, valid until the stream is synchronised.
     */
    BERTH_SEMAPHORE_NVSCISYNC = 12,
} berth_semaphore_type;

/* This system's own of each pair, for code that is to run on both. */
#ifdef _WIN32
#define BERTH_MEMORY_OPAQUE_NATIVE BERTH_MEMORY_OPAQUE_WIN32
#define BERTH_SEMAPHORE_TIMELINE_NATIVE BERTH_SEMAPHORE_TIMELINE_WIN32
#define BERTH_SEMAPHORE_BINARY_NATIVE BERTH_SEMAPHORE_BINARY_WIN32
#else
#define BERTH_MEMORY_OPAQUE_NATIVE BERTH_MEMORY_OPAQUE_FD
#define BERTH_SEMAPHORE_TIMELINE_NATIVE BERTH_SEMAPHORE_TIMELINE_FD
#define BERTH_SEMAPHORE_BINARY_NATIVE BERTH_SEMAPHORE_BINARY_FD
#endif

/* What tells one GPU from another in every API. Bytes are in hexadecimal, in their own order. */
typedef enum berth_device_id_kind {
    BERTH_DEVICE_UUID,  /* "uuid:01234567-89ab-cdef-0123-456789abcdef", Vulkan's deviceUUID */
    BERTH_DEVICE_LUID,  /* "luid:0123456789abcdef", on Windows and WSL */
    BERTH_DEVICE_PCI,   /* "pci:0000:01:00.0" */
    BERTH_DEVICE_MODEL, /* the product's name, which several may share */
} berth_device_id_kind;

/* The name of a device that is present, such as "cpu", "cpu-stream", "cuda:0" or "hip:0". NULL past
 * the last. Looking past the CPU devices starts HIP where it is installed, but as a rule not CUDA.
 */
BERTH_API const char *berth_device_list(size_t index);

/* By its name, or by one of its ids. Finding a GPU starts its driver. A device is never released.
 * Wherever a call takes one, NULL stands for "cpu". */
BERTH_API berth_status berth_device_find(const char *name, berth_device **device);

BERTH_API const char *berth_device_name(const berth_device *device);
/* NULL where the device has none of that kind. */
BERTH_API const char *berth_device_id(const berth_device *device, berth_device_id_kind kind);
BERTH_API bool berth_device_has_streams(const berth_device *device);
/* Each is true exactly where the call succeeds for a valid object. */
BERTH_API bool berth_device_imports_memory(const berth_device *device, berth_memory_type type);
BERTH_API bool berth_device_exports_memory(const berth_device *device, berth_memory_type type);
BERTH_API bool berth_device_imports_semaphore(const berth_device *device,
                                              berth_semaphore_type type);

/* Work that other libraries in this process, such as PyTorch, have queued on a GPU. */
typedef enum berth_device_streams {
    BERTH_DEFAULT_STREAM, /* CUDA's legacy default stream, or HIP's null stream */
    BERTH_ALL_STREAMS,    /* every stream of the driver's, Berth's own too */
} berth_device_streams;

/* Waits for that work, with no timeout. Berth's streams do not otherwise wait for it. On the CPU
 * devices there is none. */
BERTH_API berth_status berth_device_synchronize(berth_device *device, berth_device_streams streams);

/* Closes a handle that an export returned. */
BERTH_API void berth_handle_close(berth_handle handle);

#ifdef __cplusplus
}
#endif

#endif

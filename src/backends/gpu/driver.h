/* The part of CUDA's driver API that we use, which HIP has too under other names. It is declared
 * here so that building needs neither toolkit; tests/gpu/layout.cpp holds it against their headers.
 * Handles and device addresses are pointers, and enumerations are ints. */
#ifndef BERTH_BACKENDS_GPU_DRIVER_H
#define BERTH_BACKENDS_GPU_DRIVER_H

#include <stddef.h>
#include <stdint.h>

enum {
    BERTH_GPU_INVALID_VALUE = 1,
    BERTH_GPU_OUT_OF_MEMORY = 2,
    BERTH_GPU_NOT_READY = 600,
    BERTH_GPU_NOT_SUPPORTED = 801,

    BERTH_GPU_STREAM_NON_BLOCKING = 1,
    BERTH_GPU_EVENT_UNTIMED = 2,
    BERTH_GPU_HOST_MAPPED = 2,
    BERTH_GPU_HOST_READ_ONLY = 8,
    BERTH_GPU_DEDICATED = 1,
    BERTH_GPU_PINNED = 1,
    BERTH_GPU_POSIX_FD = 1,
    BERTH_GPU_ON_DEVICE = 1,
    BERTH_GPU_READ_WRITE = 3,
};

enum berth_gpu_memory_type {
    BERTH_GPU_MEMORY_FD = 1,
    BERTH_GPU_MEMORY_WIN32,
    BERTH_GPU_MEMORY_WIN32_KMT,
    BERTH_GPU_MEMORY_D3D12_HEAP,
    BERTH_GPU_MEMORY_D3D12_RESOURCE,
    BERTH_GPU_MEMORY_D3D11_RESOURCE,
    BERTH_GPU_MEMORY_D3D11_RESOURCE_KMT,
    BERTH_GPU_MEMORY_NVSCIBUF,
};

enum berth_gpu_semaphore_type {
    BERTH_GPU_BINARY_FD = 1,
    BERTH_GPU_BINARY_WIN32,
    BERTH_GPU_BINARY_WIN32_KMT,
    BERTH_GPU_D3D12_FENCE,
    BERTH_GPU_D3D11_FENCE,
    BERTH_GPU_NVSCISYNC,
    BERTH_GPU_KEYED_MUTEX,
    BERTH_GPU_KEYED_MUTEX_KMT,
    BERTH_GPU_TIMELINE_FD,
    BERTH_GPU_TIMELINE_WIN32,
};

/* The first member is the largest, so that an initialiser zeroes all of it. */
typedef union berth_gpu_handle {
    struct {
        void *handle;
        const void *name;
    } win32;
    int fd;
    const void *object;
} berth_gpu_handle;

typedef struct berth_gpu_memory_desc {
    int type;
    berth_gpu_handle handle;
    uint64_t size;
    uint32_t flags, reserved[16];
} berth_gpu_memory_desc;

typedef struct berth_gpu_buffer_desc {
    uint64_t offset, size;
    uint32_t flags, reserved[16];
} berth_gpu_buffer_desc;

typedef struct berth_gpu_semaphore_desc {
    int type;
    berth_gpu_handle handle;
    uint32_t flags, reserved[16];
} berth_gpu_semaphore_desc;

/* For a wait and for a signal, in which the timeout is reserved. */
typedef struct berth_gpu_semaphore_params {
    uint64_t value;
    void *fence;
    uint64_t key;
    uint32_t timeout_ms, padding[11];
    uint32_t flags, reserved[16];
} berth_gpu_semaphore_params;

typedef struct berth_gpu_allocation_desc {
    int type, handle_types;
    int location, device;
    void *security;
    uint32_t flags;
} berth_gpu_allocation_desc;

typedef struct berth_gpu_access_desc {
    int location, device, access;
} berth_gpu_access_desc;

/* The rest is CUDA's alone. */

enum {
    BERTH_CUDA_PROCESSORS = 16,
    BERTH_CUDA_INTEGRATED = 18,
    BERTH_CUDA_MAJOR_VERSION = 75,
    BERTH_CUDA_MINOR_VERSION = 76,
    BERTH_CUDA_SHARED_BYTES = 97,
    BERTH_CUDA_REGISTERS_HOST_MEMORY = 99,
    BERTH_CUDA_EXPORTS_FD = 103,
    BERTH_CUDA_HAS_TIMELINES = 114,
    BERTH_CUDA_JOINS_D3D12 = 135,
    BERTH_CUDA_JOINS_VULKAN = 138,
    BERTH_CUDA_MEMORY_DMA_BUF = 9,

    BERTH_CUDA_D3D12_QUEUE = 1,
    BERTH_CUDA_VULKAN_QUEUE = 2,
    BERTH_CUDA_SHARED_BYTES_IN_GRAPHICS = 7,

    BERTH_CUDA_U8 = 0x01,
    BERTH_CUDA_U16 = 0x02,
    BERTH_CUDA_F16 = 0x10,
    BERTH_CUDA_F32 = 0x20,
    BERTH_CUDA_LAYERED = 0x01,
    BERTH_CUDA_COLOR_ATTACHMENT = 0x20,
    BERTH_CUDA_DEVICE_MEMORY = 2,
    BERTH_CUDA_ARRAY_MEMORY = 3,

    BERTH_CUDA_DYNAMIC_SHARED_LIMIT = 8,
    BERTH_CUDA_CLUSTER_SHAPE = 4,
    BERTH_CUDA_DEPENDENT_LAUNCH = 6,
    BERTH_CUDA_DEPENDENT_PORT = 1,
    BERTH_CUDA_DEPENDENT_EDGE = 1,

    BERTH_CUDA_MAP_OF_HALVES = 6,
    BERTH_CUDA_SWIZZLE_128 = 3,
    BERTH_CUDA_FETCH_128 = 2,
};

typedef struct berth_cuda_mipmap_desc {
    uint64_t offset;
    size_t width, height, depth;
    int format;
    uint32_t channels, flags, padding;
    uint32_t levels, reserved[16];
} berth_cuda_mipmap_desc;

typedef struct berth_cuda_copy_side {
    size_t x, y, z, level;
    int memory_type;
    void *host, *device, *array, *reserved;
    size_t pitch, height;
} berth_cuda_copy_side;

typedef struct berth_cuda_copy_3d {
    berth_cuda_copy_side from, to;
    size_t row_size, height, depth;
} berth_cuda_copy_3d;

typedef struct berth_cuda_kernel_node {
    void *function;
    uint32_t grid[3], block[3], shared_bytes;
    void **arguments, **extra;
    void *kernel, *context;
} berth_cuda_kernel_node;

typedef struct berth_cuda_launch_attribute {
    int id, padding;
    uint32_t value[16] __attribute__((aligned(8)));
} berth_cuda_launch_attribute;

typedef struct berth_cuda_launch_config {
    uint32_t grid[3], block[3], shared_bytes;
    void *stream;
    berth_cuda_launch_attribute *attributes;
    unsigned attribute_count;
} berth_cuda_launch_config;

typedef struct berth_cuda_edge {
    uint8_t from_port, to_port, type, reserved[5];
} berth_cuda_edge;

typedef struct berth_cuda_graphics_queue {
    int type;
    void *data;
} berth_cuda_graphics_queue;

typedef struct berth_cuda_context_desc {
    void *affinities;
    int affinity_count;
    berth_cuda_graphics_queue *graphics;
} berth_cuda_context_desc;

/* HIP's alone. */

enum {
    BERTH_HIP_PROCESSORS = 63,
    BERTH_HIP_SHARED_BYTES = 74,
    BERTH_HIP_HAS_VIRTUAL_MEMORY = 89,
    BERTH_HIP_COPY_ANY = 4
};

/* What we read of hipDeviceProp_t, with room for more than the rest. */
typedef struct berth_hip_properties {
    char name[256], uuid[16];
    uint64_t luid;
    uint32_t node_mask;
    char unread[876];
    char architecture[256]; /* with its features, as in "gfx90a:sramecc+:xnack-" */
    char rest[4096];
} berth_hip_properties;

/* Our name, CUDA's, HIP's, and the parameters. Each call returns 0 or an error's number. */
// clang-format off
#define BERTH_GPU_CALLS(X) \
    X(init, cuInit, hipInit, unsigned) \
    X(error_name, cuGetErrorName, hipDrvGetErrorName, int, const char **) \
    X(device_count, cuDeviceGetCount, hipGetDeviceCount, int *) \
    X(device_get, cuDeviceGet, hipDeviceGet, int *, int) \
    X(device_name, cuDeviceGetName, hipDeviceGetName, char *, int, int) \
    X(device_uuid, cuDeviceGetUuid_v2, hipDeviceGetUuid, void *, int) \
    X(device_pci_id, cuDeviceGetPCIBusId, hipDeviceGetPCIBusId, char *, int, int) \
    X(device_attribute, cuDeviceGetAttribute, hipDeviceGetAttribute, int *, int, int) \
    X(device_wait, cuCtxSynchronize, hipDeviceSynchronize, void) \
    X(allocate, cuMemAlloc_v2, hipMalloc, void **, size_t) \
    X(deallocate, cuMemFree_v2, hipFree, void *) \
    X(fill, cuMemsetD8Async, hipMemsetD8Async, void *, unsigned char, size_t, void *) \
    X(host_allocate, cuMemHostAlloc, hipHostMalloc, void **, size_t, unsigned) \
    X(host_deallocate, cuMemFreeHost, hipHostFree, void *) \
    X(host_register, cuMemHostRegister_v2, hipHostRegister, void *, size_t, unsigned) \
    X(host_unregister, cuMemHostUnregister, hipHostUnregister, void *) \
    X(host_address, cuMemHostGetDevicePointer_v2, hipHostGetDevicePointer, \
      void **, void *, unsigned) \
    X(granularity, cuMemGetAllocationGranularity, hipMemGetAllocationGranularity, \
      size_t *, const berth_gpu_allocation_desc *, int) \
    X(pages_create, cuMemCreate, hipMemCreate, \
      void **, size_t, const berth_gpu_allocation_desc *, uint64_t) \
    X(pages_release, cuMemRelease, hipMemRelease, void *) \
    X(pages_export, cuMemExportToShareableHandle, hipMemExportToShareableHandle, \
      void *, void *, int, uint64_t) \
    X(range_reserve, cuMemAddressReserve, hipMemAddressReserve, \
      void **, size_t, size_t, void *, uint64_t) \
    X(range_free, cuMemAddressFree, hipMemAddressFree, void *, size_t) \
    X(range_map, cuMemMap, hipMemMap, void *, size_t, size_t, void *, uint64_t) \
    X(range_unmap, cuMemUnmap, hipMemUnmap, void *, size_t) \
    X(range_allow, cuMemSetAccess, hipMemSetAccess, \
      void *, size_t, const berth_gpu_access_desc *, size_t) \
    X(memory_import, cuImportExternalMemory, hipImportExternalMemory, \
      void **, const berth_gpu_memory_desc *) \
    X(memory_map, cuExternalMemoryGetMappedBuffer, hipExternalMemoryGetMappedBuffer, \
      void **, void *, const berth_gpu_buffer_desc *) \
    X(memory_destroy, cuDestroyExternalMemory, hipDestroyExternalMemory, void *) \
    X(semaphore_import, cuImportExternalSemaphore, hipImportExternalSemaphore, \
      void **, const berth_gpu_semaphore_desc *) \
    X(semaphore_wait, cuWaitExternalSemaphoresAsync, hipWaitExternalSemaphoresAsync, \
      void *const *, const berth_gpu_semaphore_params *, unsigned, void *) \
    X(semaphore_signal, cuSignalExternalSemaphoresAsync, hipSignalExternalSemaphoresAsync, \
      void *const *, const berth_gpu_semaphore_params *, unsigned, void *) \
    X(semaphore_destroy, cuDestroyExternalSemaphore, hipDestroyExternalSemaphore, void *) \
    X(stream_create, cuStreamCreate, hipStreamCreateWithFlags, void **, unsigned) \
    X(stream_wait, cuStreamSynchronize, hipStreamSynchronize, void *) \
    X(stream_destroy, cuStreamDestroy_v2, hipStreamDestroy, void *) \
    X(event_create, cuEventCreate, hipEventCreateWithFlags, void **, unsigned) \
    X(event_record, cuEventRecord, hipEventRecord, void *, void *) \
    X(event_query, cuEventQuery, hipEventQuery, void *) \
    X(event_wait, cuEventSynchronize, hipEventSynchronize, void *) \
    X(event_elapsed, cuEventElapsedTime, hipEventElapsedTime, float *, void *, void *) \
    X(event_destroy, cuEventDestroy_v2, hipEventDestroy, void *) \
    X(module_load, cuModuleLoadData, hipModuleLoadData, void **, const void *) \
    X(module_function, cuModuleGetFunction, hipModuleGetFunction, void **, void *, const char *) \
    X(launch, cuLaunchKernel, hipModuleLaunchKernel, void *, unsigned, unsigned, unsigned, \
      unsigned, unsigned, unsigned, unsigned, void *, void **, void **)

/* Where a vendor lacks one of these, its entry is NULL. */
#define BERTH_CUDA_CALLS(X) \
    X(version, cuDriverGetVersion, , int *) \
    X(device_luid, cuDeviceGetLuid, , char *, unsigned *, int) \
    X(context_retain, cuDevicePrimaryCtxRetain, , void **, int) \
    X(context_push, cuCtxPushCurrent_v2, , void *) \
    X(context_pop, cuCtxPopCurrent_v2, , void **) \
    X(copy, cuMemcpyAsync, , void *, const void *, size_t, void *) \
    X(copy_3d, cuMemcpy3DAsync_v2, , const berth_cuda_copy_3d *, void *) \
    X(pages_import, cuMemImportFromShareableHandle, , void **, void *, int) \
    X(mipmap_map, cuExternalMemoryGetMappedMipmappedArray, , \
      void **, void *, const berth_cuda_mipmap_desc *) \
    X(mipmap_level, cuMipmappedArrayGetLevel, , void **, void *, unsigned) \
    X(mipmap_destroy, cuMipmappedArrayDestroy, , void *) \
    X(word_wait, cuStreamWaitValue32_v2, , void *, void *, uint32_t, unsigned) \
    X(function_set, cuFuncSetAttribute, , void *, int, int) \
    X(launch_with, cuLaunchKernelEx, , const berth_cuda_launch_config *, void *, void **, void **) \
    X(tensor_map_encode, cuTensorMapEncodeTiled, , void *, int, uint32_t, void *, \
      const uint64_t *, const uint64_t *, const uint32_t *, const uint32_t *, int, int, int, int) \
    X(node_set, cuGraphKernelNodeSetAttribute, , void *, int, const void *) \
    X(graph_create, cuGraphCreate, , void **, unsigned) \
    X(graph_add, cuGraphAddKernelNode_v2, , \
      void **, void *, void *const *, size_t, const berth_cuda_kernel_node *) \
    X(graph_destroy, cuGraphDestroy, , void *) \
    X(replay_create, cuGraphInstantiateWithFlags, , void **, void *, uint64_t) \
    X(replay_launch, cuGraphLaunch, , void *, void *) \
    X(replay_destroy, cuGraphExecDestroy, , void *)

/* NULL with an older driver too. */
#define BERTH_CUDA_12_3_CALLS(X) \
    X(graph_add_edges, cuGraphAddDependencies_v2, , \
      void *, void *const *, void *const *, const berth_cuda_edge *, size_t)

/* The last is NULL before CUDA 12.5. */
#define BERTH_CUDA_GRAPHICS_CALLS(X) \
    X(context_limit, cuCtxGetLimit, , size_t *, int) \
    X(context_destroy, cuCtxDestroy_v2, , void *) \
    X(context_create, cuCtxCreate_v4, , void **, berth_cuda_context_desc *, unsigned, int)

#define BERTH_HIP_CALLS(X) \
    X(runtime_version, , hipRuntimeGetVersion, int *) \
    X(current_device, , hipGetDevice, int *) \
    X(choose_device, , hipSetDevice, int) \
    X(device_properties, , hipGetDevicePropertiesR0600, void *, int) \
    X(copy_by_kind, , hipMemcpyAsync, void *, const void *, size_t, int, void *)

#define BERTH_HIPRTC_CALLS(X) \
    X(create, , hiprtcCreateProgram, \
      void **, const char *, const char *, int, const char **, const char **) \
    X(compile, , hiprtcCompileProgram, void *, int, const char **) \
    X(log_size, , hiprtcGetProgramLogSize, void *, size_t *) \
    X(log, , hiprtcGetProgramLog, void *, char *) \
    X(code_size, , hiprtcGetCodeSize, void *, size_t *) \
    X(code, , hiprtcGetCode, void *, char *) \
    X(destroy, , hiprtcDestroyProgram, void **)
// clang-format on

/* NOLINTNEXTLINE(bugprone-macro-parentheses) */
#define BERTH_GPU_DECLARE(ours, cuda, hip, ...) int (*ours)(__VA_ARGS__);

typedef struct berth_gpu_driver {
    BERTH_GPU_CALLS(BERTH_GPU_DECLARE)
    BERTH_CUDA_CALLS(BERTH_GPU_DECLARE)
    BERTH_CUDA_12_3_CALLS(BERTH_GPU_DECLARE)
    BERTH_CUDA_GRAPHICS_CALLS(BERTH_GPU_DECLARE)
    BERTH_HIP_CALLS(BERTH_GPU_DECLARE)
} berth_gpu_driver;

#endif

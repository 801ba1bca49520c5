/* What we use of API 25, declared here so that the headers of API 24 are enough to build.
 * tests/interop/newer_api.c checks each line against the real headers. */
#ifndef BERTH_ORT_API25_H
#define BERTH_ORT_API25_H

#include "ort/api.h"

#include <stddef.h>

struct OrtProfilingEvent;
struct OrtProfilingEventsContainer;

/* OrtEpProfilerImpl. */
typedef struct berth_ort_profiler_25 berth_ort_profiler_25;
struct berth_ort_profiler_25 {
    uint32_t ort_version_supported;
    void(ORT_API_CALL *Release)(berth_ort_profiler_25 *self);
    OrtStatus *(ORT_API_CALL *StartProfiling)(berth_ort_profiler_25 *self, int64_t offset_ns);
    OrtStatus *(ORT_API_CALL *StartEvent)(berth_ort_profiler_25 *self, uint64_t id);
    OrtStatus *(ORT_API_CALL *StopEvent)(berth_ort_profiler_25 *self, uint64_t id,
                                         const struct OrtProfilingEvent *event);
    OrtStatus *(ORT_API_CALL *EndProfiling)(berth_ort_profiler_25 *self,
                                            struct OrtProfilingEventsContainer *container);
};

/* Each struct below that ends in 25 is what API 25 appends to one of ONNX Runtime's tables. A table
 * of ours is followed by a member of that type, which makes room for it under the older headers. */

typedef struct __attribute__((may_alias)) berth_ort_ep_25 {
    OrtStatus *(ORT_API_CALL *Sync)(OrtEp *ep);
    OrtStatus *(ORT_API_CALL *CreateProfiler)(OrtEp *ep, berth_ort_profiler_25 **profiler);
} berth_ort_ep_25;

typedef struct berth_ort_graphics_config {
    uint32_t version;
    int graphics_api;
    void *command_queue;
    const OrtKeyValuePairs *additional_options;
} berth_ort_graphics_config;

typedef struct __attribute__((may_alias)) berth_ort_factory_25 {
    OrtStatus *(ORT_API_CALL *InitGraphicsInterop)(OrtEpFactory *factory, const OrtEpDevice *device,
                                                   const berth_ort_graphics_config *config);
    OrtStatus *(ORT_API_CALL *DeinitGraphicsInterop)(OrtEpFactory *factory,
                                                     const OrtEpDevice *device);
} berth_ort_factory_25;

typedef struct __attribute__((may_alias)) berth_ort_allocator_25 {
    OrtStatus *(ORT_API_CALL *Shrink)(OrtAllocator *allocator);
} berth_ort_allocator_25;

typedef struct __attribute__((may_alias)) berth_ort_ep_api_25 {
    void *for_schemas[15];
    OrtStatus *(ORT_API_CALL *CreateProfilingEvent)(unsigned category, int32_t process,
                                                    int32_t thread, const char *name,
                                                    int64_t start_us, int64_t duration_us,
                                                    const char *const *keys,
                                                    const char *const *values, size_t count,
                                                    struct OrtProfilingEvent **event);
    void(ORT_API_CALL *ReleaseProfilingEvent)(struct OrtProfilingEvent *event);
    void *for_reading_events[5];
    OrtStatus *(ORT_API_CALL *ProfilingEventsContainer_AddEvents)(
        struct OrtProfilingEventsContainer *container,
        const struct OrtProfilingEvent *const *events, size_t count);
} berth_ort_ep_api_25;

enum { BERTH_ORT_KERNEL_EVENT = 2 };
enum { BERTH_ORT_GRAPHICS_NONE = 0, BERTH_ORT_GRAPHICS_D3D12 = 1, BERTH_ORT_GRAPHICS_VULKAN = 2 };

/* Where each table ends in API 24. */
enum {
    BERTH_ORT_EP_END = offsetof(OrtEp, IsConcurrentRunSupported) + sizeof(void *),
    BERTH_ORT_FACTORY_END = offsetof(OrtEpFactory, GetCustomOpDomains) + sizeof(void *),
    BERTH_ORT_ALLOCATOR_END = offsetof(OrtAllocator, AllocOnStream) + sizeof(void *),
    BERTH_ORT_EP_API_END = offsetof(OrtEpApi, GetEnvConfigEntries) + sizeof(void *),
};

/* These take the address of a table. */
#define BERTH_ORT_EP_25(ep) ((berth_ort_ep_25 *)((char *)(ep) + BERTH_ORT_EP_END))
#define BERTH_ORT_FACTORY_25(factory) \
    ((berth_ort_factory_25 *)((char *)(factory) + BERTH_ORT_FACTORY_END))
#define BERTH_ORT_ALLOCATOR_25(allocator) \
    ((berth_ort_allocator_25 *)((char *)(allocator) + BERTH_ORT_ALLOCATOR_END))
#define BERTH_ORT_EP_API_25(api) \
    ((const berth_ort_ep_api_25 *)((const char *)(api) + BERTH_ORT_EP_API_END))

/* The version to declare in a table that has those entries. */
static inline uint32_t berth_ort_version_up_to_25(void) {
    return berth_ort_host_api >= 25 ? 25 : BERTH_ORT_API_VERSION;
}

#endif

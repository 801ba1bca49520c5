/* Compiles only if what we declare of newer APIs agrees with ONNX Runtime's own headers. `make
 * lint` compiles it against those. */
#include "ort/api25.h"

#include <berth/ort.h>

_Static_assert(ORT_API_VERSION >= 25, "these headers are not newer");

/* `ours` starts at `start` in `theirs`. */
#define SAME_SLOT(theirs, start, ours, entry)                                                 \
    _Static_assert(offsetof(theirs, entry) == (start) + offsetof(ours, entry), #entry " has " \
                                                                                      "moved")
#define SAME_ENTRY(theirs, start, ours, entry)                                    \
    SAME_SLOT(theirs, start, ours, entry);                                        \
    _Static_assert(__builtin_types_compatible_p(__typeof__(((theirs *)0)->entry), \
                                                __typeof__(((ours *)0)->entry)),  \
                   #entry " has another type")
#define SAME_VALUE(theirs, ours) _Static_assert((int)(theirs) == (int)(ours), #ours " is wrong")

SAME_ENTRY(OrtEp, BERTH_ORT_EP_END, berth_ort_ep_25, Sync);
SAME_ENTRY(OrtEpFactory, BERTH_ORT_FACTORY_END, berth_ort_factory_25, DeinitGraphicsInterop);
SAME_ENTRY(OrtAllocator, BERTH_ORT_ALLOCATOR_END, berth_ort_allocator_25, Shrink);
SAME_ENTRY(OrtEpApi, BERTH_ORT_EP_API_END, berth_ort_ep_api_25, CreateProfilingEvent);
SAME_ENTRY(OrtEpApi, BERTH_ORT_EP_API_END, berth_ort_ep_api_25, ReleaseProfilingEvent);
SAME_ENTRY(OrtEpApi, BERTH_ORT_EP_API_END, berth_ort_ep_api_25, ProfilingEventsContainer_AddEvents);

/* These take our own forms of ONNX Runtime's structs, so their types differ. */
SAME_SLOT(OrtEp, BERTH_ORT_EP_END, berth_ort_ep_25, CreateProfiler);
SAME_SLOT(OrtEpFactory, BERTH_ORT_FACTORY_END, berth_ort_factory_25, InitGraphicsInterop);
SAME_SLOT(OrtGraphicsInteropConfig, 0, berth_ort_graphics_config, version);
SAME_SLOT(OrtGraphicsInteropConfig, 0, berth_ort_graphics_config, graphics_api);
SAME_SLOT(OrtGraphicsInteropConfig, 0, berth_ort_graphics_config, command_queue);
SAME_SLOT(OrtGraphicsInteropConfig, 0, berth_ort_graphics_config, additional_options);
SAME_SLOT(OrtEpProfilerImpl, 0, berth_ort_profiler_25, ort_version_supported);
SAME_SLOT(OrtEpProfilerImpl, 0, berth_ort_profiler_25, Release);
SAME_SLOT(OrtEpProfilerImpl, 0, berth_ort_profiler_25, StartProfiling);
SAME_SLOT(OrtEpProfilerImpl, 0, berth_ort_profiler_25, StartEvent);
SAME_SLOT(OrtEpProfilerImpl, 0, berth_ort_profiler_25, StopEvent);
SAME_SLOT(OrtEpProfilerImpl, 0, berth_ort_profiler_25, EndProfiling);

SAME_VALUE(OrtProfilingEventCategory_KERNEL, BERTH_ORT_KERNEL_EVENT);
SAME_VALUE(ORT_GRAPHICS_API_NONE, BERTH_ORT_GRAPHICS_NONE);
SAME_VALUE(ORT_GRAPHICS_API_D3D12, BERTH_ORT_GRAPHICS_D3D12);
SAME_VALUE(ORT_GRAPHICS_API_VULKAN, BERTH_ORT_GRAPHICS_VULKAN);
SAME_VALUE(ORT_EXTERNAL_MEMORY_HANDLE_TYPE_VK_MEMORY_WIN32, BERTH_ORT_MEMORY_OPAQUE_WIN32);
SAME_VALUE(ORT_EXTERNAL_MEMORY_HANDLE_TYPE_VK_MEMORY_OPAQUE_FD, BERTH_ORT_MEMORY_OPAQUE_FD);
SAME_VALUE(ORT_EXTERNAL_SEMAPHORE_VK_TIMELINE_SEMAPHORE_WIN32, BERTH_ORT_SEMAPHORE_TIMELINE_WIN32);
SAME_VALUE(ORT_EXTERNAL_SEMAPHORE_VK_TIMELINE_SEMAPHORE_OPAQUE_FD, BERTH_ORT_SEMAPHORE_TIMELINE_FD);

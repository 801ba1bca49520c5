/* A stand-in for libcuda or libamdhip64, for tests alone. It is no GPU, and says so in its name.
 *
 * It runs the kernels' own source on the host, on a thread of its own. Device addresses crash the
 * host that touches them, allocations end at a protected page and start out as NaN, and a call that
 * breaks one of the driver's rules aborts with the rule. */
#ifndef BERTH_TESTS_GPU_STANDIN_CONTROL_H
#define BERTH_TESTS_GPU_STANDIN_CONTROL_H

#include "backends/gpu/driver.h"

#ifdef _WIN32
#define STANDIN_EXPORT __declspec(dllexport)
#else
#define STANDIN_EXPORT __attribute__((visibility("default")))
#endif

#define STANDIN_MODEL "Stand-in, not a GPU"
/* A memfd or a file mapping by one of these names passes for what a graphics API has exported. A
 * semaphore's holds its value in the first eight bytes. */
#define STANDIN_MEMORY "standin-memory"
#define STANDIN_SEMAPHORE "standin-semaphore"

typedef struct standin_launch {
    uint32_t blocks, threads, shared_bytes, cluster_blocks, dependent;
} standin_launch;

/* The library exports one of these as `standin`. */
typedef struct standin_control {
    /* Counts down with each call that can fail, and fails the one that takes it to zero. */
    _Atomic long failure_countdown;
    _Atomic long live_objects, mapped_buffers, launches, graph_launches;
    /* The latest of each. */
    berth_gpu_memory_desc memory;
    berth_gpu_semaphore_desc semaphore;
    berth_gpu_semaphore_params wait, signal;
    berth_cuda_mipmap_desc mipmap;
    standin_launch launch;            /* that has run */
    berth_cuda_graphics_queue joined; /* zero unless a context that has joined it lives */
} standin_control;

#endif

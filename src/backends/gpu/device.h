/* A GPU, from the inside. */
#ifndef BERTH_BACKENDS_GPU_DEVICE_H
#define BERTH_BACKENDS_GPU_DEVICE_H

#include "backends/gpu/driver.h"
#include "backends/gpu/kernel.h"
#include "core/backend.h"

#include <pthread.h>

typedef struct berth_gpu_vendor berth_gpu_vendor;
typedef struct berth_gpu_queue berth_gpu_queue;

enum { BERTH_GPU_MOST_DEVICES = 16 /* of each vendor */ };

/* The first member of what is to be freed through the driver. */
typedef struct berth_gpu_deferred_free {
    struct berth_gpu_deferred_free *next;
    /* Called with the GPU current. It must not defer another free. */
    void (*destroy)(const berth_gpu *gpu, struct berth_gpu_deferred_free *deferred);
} berth_gpu_deferred_free;

/* Each is empty where it is not known. */
typedef struct berth_gpu_ids {
    char of[BERTH_DEVICE_IDS][96];
} berth_gpu_ids;

struct berth_gpu {
    berth_device device;
    const berth_gpu_vendor *vendor;
    const berth_gpu_driver *driver;
    int ordinal;
    char name[16];
    berth_gpu_ids ids;

    pthread_mutex_t start_lock;
    atomic_bool started;
    /* These, the device's abilities and some of its ids are known once it has started. */
    int handle, processors;
    int driver_version;         /* the newest CUDA that it runs, as 13000 is for 13.0 */
    int architecture;           /* as 80 is for sm_80; 0 for AMD's GPUs */
    uint32_t shared_bytes;      /* the most that a block can have */
    uint32_t driver_semaphores; /* the types that the driver takes, and not the host */
    _Atomic(void *) context;
    bool in_graphics;           /* the context is one that has joined a renderer's */
    atomic_size_t held_objects; /* memories, semaphores, streams and programs */

    /* Held for work that is done at once, on `own_queue`. */
    pthread_mutex_t service_lock;
    berth_gpu_queue *own_queue;
    berth_gpu_function functions[BERTH_GPU_KERNEL_COUNT];
    atomic_bool loaded[BERTH_GPU_MODULE_COUNT];
    berth_gpu_verification verification;

    pthread_mutex_t waits_lock, deferred_lock; /* in this order */
    atomic_size_t pending_waits;
    atomic_size_t untracked_waits; /* runs on streams where the caller may have queued a wait */
    berth_gpu_deferred_free *deferred, **deferred_end;
    _Atomic(berth_gpu_queue *) abandoned;
};

/* CUDA's devices and then HIP's. NULL past the last. CUDA is of no use to a child that is forked
 * after it has started, so this starts it only if its devices cannot be listed otherwise. */
berth_device *berth_gpu_device_at(size_t index);
/* Starts the driver, once. Making the GPU current does so too. */
berth_status berth_gpu_start(berth_gpu *gpu);
/* NULL for a device that is no GPU. */
berth_gpu *berth_gpu_of(const berth_device *device);

/* Turns a driver's result into a status. `call` is the entry's name in berth_gpu_driver. */
berth_status berth_gpu_check(const berth_gpu *gpu, int result, const char *call);
#define BERTH_GPU_CALL(gpu, call, ...) berth_gpu_check(gpu, (gpu)->driver->call(__VA_ARGS__), #call)

/* Evaluates a status with the GPU current on this thread, and then puts back what was. */
#define BERTH_GPU_CURRENT(gpu, expression)                     \
    __extension__({                                            \
        int saved_ = 0;                                        \
        berth_status entered_ = berth_gpu_enter(gpu, &saved_); \
        if (entered_ == BERTH_OK) {                            \
            entered_ = (expression);                           \
            berth_gpu_leave(gpu, saved_);                      \
        }                                                      \
        entered_;                                              \
    })
berth_status berth_gpu_enter(berth_gpu *gpu, int *saved);
void berth_gpu_leave(const berth_gpu *gpu, int saved);

/* Some of a driver's calls, such as freeing memory, block until the whole GPU is idle. That may be
 * never while a stream waits for a semaphore that our caller has yet to signal. So each such wait
 * is counted, and those calls are made only while there is none. */
void berth_gpu_begin_wait(berth_gpu *gpu);
void berth_gpu_end_wait(berth_gpu *gpu);
static inline bool berth_gpu_may_synchronize(const berth_gpu *gpu) {
    return gpu->pending_waits == 0 && gpu->untracked_waits == 0;
}
/* False if a wait may be pending. Otherwise no wait of ours begins until they are unlocked. */
bool berth_gpu_try_lock_waits(berth_gpu *gpu);
void berth_gpu_unlock_waits(berth_gpu *gpu);

/* Destroys the object now, or else once no wait is pending. Objects go in the order given. */
void berth_gpu_defer_free(berth_gpu *gpu, berth_gpu_deferred_free *deferred);
/* Destroys the objects that have been deferred, unless a wait may still be pending. */
void berth_gpu_flush_frees(berth_gpu *gpu);

/* Loading waits for an idle GPU. Call this before making a stream: it loads the kernels if a
 * wait could ever be pending on this GPU. */
static inline berth_status berth_gpu_load_ahead(berth_gpu *gpu, const berth_gpu_code *code) {
    return gpu->driver_semaphores && *code->hip_source ? berth_gpu_load(gpu, code) : BERTH_OK;
}

#endif

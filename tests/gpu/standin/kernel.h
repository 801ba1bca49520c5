/* What kernels/gpu/platform.h leaves to a build for the host. Included ahead of each kernel. */
#ifndef BERTH_TESTS_GPU_STANDIN_KERNEL_H
#define BERTH_TESTS_GPU_STANDIN_KERNEL_H

#include "base/platform.h"
#include "gpu/standin/async.h"
#include "kernels/gpu/indexing.h"
#include "kernels/gpu/table.h"

#include <math.h>

#define RULE(holds, ...) ((holds) ? (void)0 : broken_rule(__VA_ARGS__))
BERTH_PRINTF(1, 2) _Noreturn void broken_rule(const char *format, ...);

typedef struct kernel {
    const char *name;
    void (*body)(const void *argument);
    size_t argument_size;
    berth_gpu_kernel id;
    uint32_t most_threads; /* its launch bounds */
} kernel;

const kernel *kernel_named(const char *name);
/* On one thread only. `unfinished` is as for begin_cluster. */
struct standin_launch;
void kernel_run(const kernel *which, const struct standin_launch *shape, const void *argument,
                const void *const unfinished[2]);

/* A clock that ticks whenever a thread goes on, so that every measurement is the same each time. */
uint64_t device_nanoseconds(void);

#define KERNEL(name, type)                                                                      \
    INLINE void name##_body(berth_gpu_##type job);                                              \
    static void name##_entry(const void *argument) {                                            \
        berth_gpu_##type job;                                                                   \
        __builtin_memcpy(&job, argument, sizeof job);                                           \
        name##_body(job);                                                                       \
    }                                                                                           \
    static const kernel name##_kernel __attribute__((used, section("kernels"), aligned(8))) = { \
        "berth_" #name, name##_entry, sizeof(berth_gpu_##type), berth_gpu_kernel_##name,        \
        berth_gpu_threads_of_##name};                                                           \
    INLINE void name##_body(const berth_gpu_##type job)

/* Blocks run one after another, except in a cluster, whose kernels have only dynamic memory. */
#define SHARED static
#define HAS_HALF_PRODUCTS 1

extern uint32_t running_thread, running_block, running_rank; /* in its cluster */
extern float half_values[1 << 16];

INLINE uint32_t thread_index(void) {
    return running_thread;
}

INLINE uint32_t block_index(void) {
    return running_block;
}

void block_barrier(void);
bool any_thread(bool holds);
void cluster_barrier(bool orders_memory);
void join_lanes(void);
/* Every lane's word. */
const uint32_t *exchange_words(uint32_t word);
float lane_exchange(float x, uint32_t lane_mask);
bool all_lanes(bool holds);
void multiply_halves(float *c, const uint32_t *a, uint32_t b0, uint32_t b1);

INLINE uint32_t pair_of_halves(float low, float high) {
    return berth_float_to_half(low) | (uint32_t)berth_float_to_half(high) << 16;
}

#define device_fence() ((void)0)
#define count_up(counter) ((*(counter))++)
#define rough_exp2 exp2f
#define rough_quotient(a, b) ((a) / (b))
#define keep_in_order(x) (x)
#define half_to_float(half) half_values[half]
#define float_to_half berth_float_to_half
#define prefetch(address) ((void)*(const volatile char *)(address))

#endif

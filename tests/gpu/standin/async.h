/* What kernels/gpu/async.h leaves to a build for the host. */
#ifndef BERTH_TESTS_GPU_STANDIN_ASYNC_H
#define BERTH_TESTS_GPU_STANDIN_ASYNC_H

#include <stdbool.h>
#include <stdint.h>

/* One copy serves all kernels, and the module that was loaded decides which instructions it has. */
#define TEMPLATE static __attribute__((noinline))
#define FOR_HOPPER module_is_for_hopper
extern bool module_is_for_hopper;

typedef uint32_t standin_pair __attribute__((vector_size(8)));
typedef float standin_vec4 __attribute__((vector_size(16)));

char *shared_memory(void);
uint32_t shared_address(const void *pointer);
void store_shared(uint32_t address, standin_pair x);
void copy_async(uint32_t address, const void *from, bool exists);
void commit_copies(void);
void wait_for_copies(uint32_t pending);
void load_matrices(uint32_t *four, uint32_t address);

void let_next_kernel_start(void);
void wait_for_previous_kernel(void);
standin_vec4 load_from_block(uint32_t rank, uint32_t address);

void publish_to_groups(void);
void begin_group_products(void);
void multiply_in_group(uint32_t columns, float *sums, uint64_t a, uint64_t b);
void commit_group_products(void);
void wait_for_group_products(void);

/* For kernel.c. */

enum { LARGEST_CLUSTER = 8, MOST_THREADS = 2048 /* of a cluster */ };

/* `unfinished` is where the kernel ahead writes, if this one may start before that has ended. */
void begin_cluster(uint32_t blocks, uint32_t threads, uint32_t shared_bytes, bool dependent,
                   const void *const unfinished[2]);
/* Of the block that is running. */
void end_block(void);

#endif

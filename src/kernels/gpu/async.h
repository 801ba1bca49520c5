/* The instructions of NVIDIA's GPUs that feed the tensor cores from shared memory. A build for the
 * host supplies these names itself. An `address` is a place in shared memory, as PTX counts it.
 *
 * Each wait here is the hardware's own, for work that has already been issued. */
#ifndef BERTH_KERNELS_GPU_ASYNC_H
#define BERTH_KERNELS_GPU_ASYNC_H

#include "kernels/gpu/operands.h"

#if defined(BERTH_GPU_CUDA)

/* A body that several kernels have, each with constants of its own. */
#define TEMPLATE INLINE

/* Code for compute capability 9.0 has dependent launch, clusters and groups of warps. */
#ifdef FOR_HOPPER
#define HAS_COPY_ENGINE 1
#else
#define FOR_HOPPER false
#endif

extern __attribute__((shared, aligned(1024))) char dynamic_shared[];

INLINE char *shared_memory() {
    return dynamic_shared;
}

INLINE uint32_t shared_address(const void *pointer) {
    return (uint32_t)(uintptr_t)(const __attribute__((address_space(3))) void *)pointer;
}

INLINE void store_shared(uint32_t address, four_halves x) {
    asm volatile("st.shared.v2.b32 [%0], {%1, %2};" ::"r"(address), "r"(x[0]), "r"(x[1])
                 : "memory");
}

INLINE uint32_t load_shared(uint32_t address) {
    uint32_t pair;
    asm volatile("ld.shared.b32 %0, [%1];" : "=r"(pair) : "r"(address));
    return pair;
}

/* A barrier, which also tells whether this holds for any thread of the block. */
INLINE bool any_thread(bool holds) {
    uint32_t any;
    asm volatile("{ .reg .pred p; setp.ne.u32 p, %1, 0; bar.red.or.pred p, 0, p; "
                 "selp.u32 %0, 1, 0, p; }"
                 : "=r"(any)
                 : "r"((uint32_t)holds)
                 : "memory");
    return any;
}

/* Lanes that have taken different ways come together, as what follows needs. */
INLINE void join_lanes() {
    asm volatile("bar.warp.sync 0xffffffff;" ::: "memory");
}

/* Starts to copy 16 bytes, or to write as many zeros. */
INLINE void copy_async(uint32_t address, const void *from, bool exists) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(address), "l"(from),
                 "r"(exists ? 16 : 0));
}

INLINE void commit_copies() {
    asm volatile("cp.async.commit_group;");
}

/* Until at most so many of this thread's committed groups are under way. */
INLINE void wait_for_copies(uint32_t pending) {
    if (pending >= 6)
        asm volatile("cp.async.wait_group 6;" ::: "memory");
    else if (pending >= 4)
        asm volatile("cp.async.wait_group 4;" ::: "memory");
    else if (pending >= 2)
        asm volatile("cp.async.wait_group 2;" ::: "memory");
    else if (pending == 1)
        asm volatile("cp.async.wait_group 1;" ::: "memory");
    else
        asm volatile("cp.async.wait_group 0;" ::: "memory");
}

/* A warp loads four matrices of 8 x 8 halves. Lane 8 m + r names row r of matrix m. */
INLINE void load_matrices(uint32_t *four, uint32_t address) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(four[0]), "=r"(four[1]), "=r"(four[2]), "=r"(four[3])
                 : "r"(address));
}

INLINE void load_transposed(uint32_t *four, uint32_t address) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(four[0]), "=r"(four[1]), "=r"(four[2]), "=r"(four[3])
                 : "r"(address));
}

/* For each half of a pair. It passes over NaN. */
INLINE uint32_t larger_magnitudes(uint32_t peaks, uint32_t pair) {
    asm("{ .reg .b32 a; abs.f16x2 a, %1; max.f16x2 %0, %0, a; }" : "+r"(peaks) : "r"(pair));
    return peaks;
}

/* The rest is FOR_HOPPER. */

INLINE void let_next_kernel_start() {
    asm volatile("griddepcontrol.launch_dependents;");
}

INLINE void wait_for_previous_kernel() {
    asm volatile("griddepcontrol.wait;" ::: "memory");
}

/* Without `orders_memory` it only tells that every thread has come this far. */
INLINE void cluster_barrier(bool orders_memory) {
    if (orders_memory)
        asm volatile("barrier.cluster.arrive.aligned;" ::: "memory");
    else
        asm volatile("barrier.cluster.arrive.relaxed.aligned;" ::: "memory");
    asm volatile("barrier.cluster.wait.aligned;" ::: "memory");
}

INLINE vec4 load_from_block(uint32_t rank, uint32_t address) {
    float x[4];
    asm volatile("{ .reg .u32 a; mapa.shared::cluster.u32 a, %4, %5; "
                 "ld.shared::cluster.v4.f32 {%0, %1, %2, %3}, [a]; }"
                 : "=f"(x[0]), "=f"(x[1]), "=f"(x[2]), "=f"(x[3])
                 : "r"(address), "r"(rank)
                 : "memory");
    return vec4{x[0], x[1], x[2], x[3]};
}

/* Four warps make a group. */

/* Lets a group's products and the copy engine see what this thread has put into shared memory. */
INLINE void publish_to_groups() {
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

INLINE void begin_group_products() {
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

#define SUMS_4(i) "+f"(sums[i]), "+f"(sums[(i) + 1]), "+f"(sums[(i) + 2]), "+f"(sums[(i) + 3])
#define SUMS_16(i) SUMS_4(i), SUMS_4((i) + 4), SUMS_4((i) + 8), SUMS_4((i) + 12)
#define FIRST_16 "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15"
#define FIRST_32 \
    FIRST_16 ", %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define FIRST_64                                                                                \
    FIRST_32 ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47" \
             ", %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define GROUP_PRODUCT(columns, sums, factors)                                           \
    "wgmma.mma_async.sync.aligned.m64n" #columns "k16.f32.f16.f16 {" sums "}, " factors \
    ", 1, 1, 1, 0, 0;"

/* A group starts to add a[64 x 16] b[16 x columns] to its sums, for 32, 64 or 128 columns. The
 * factors are matrix descriptors. */
INLINE void multiply_in_group(uint32_t columns, float *sums, uint64_t a, uint64_t b) {
    if (columns == 32)
        asm volatile(GROUP_PRODUCT(32, FIRST_16, "%16, %17") : SUMS_16(0) : "l"(a), "l"(b));
    else if (columns == 64)
        asm volatile(GROUP_PRODUCT(64, FIRST_32, "%32, %33")
                     : SUMS_16(0), SUMS_16(16)
                     : "l"(a), "l"(b));
    else
        asm volatile(GROUP_PRODUCT(128, FIRST_64, "%64, %65")
                     : SUMS_16(0), SUMS_16(16), SUMS_16(32), SUMS_16(48)
                     : "l"(a), "l"(b));
}

INLINE void commit_group_products() {
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

/* Until at most so many commits are under way: none, or one. */
INLINE void wait_for_group_products(uint32_t pending) {
    if (pending)
        asm volatile("wgmma.wait_group.sync.aligned 1;" ::: "memory");
    else
        asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
}

/* The copy engine reads a tensor map in a kernel's argument, where that lies. Taking its address in
 * C would make a copy. */
#define TENSOR_MAPS(name)                                                                    \
    ({                                                                                       \
        const char *argument;                                                                \
        asm("mov.u64 %0, berth_" #name "_param_0; cvta.param.u64 %0, %0;" : "=l"(argument)); \
        (const berth_gpu_tensor_map *)(argument +                                            \
                                       __builtin_offsetof(berth_gpu_mapped_product, rows));  \
    })

INLINE void prefetch_map(const berth_gpu_tensor_map *map) {
    asm volatile("prefetch.tensormap [%0];" ::"l"(map) : "memory");
}

/* Each phase of this barrier ends when one thread has called expect_bytes, and they have come. */
INLINE void init_barrier(uint32_t barrier) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;" ::"r"(barrier) : "memory");
}

INLINE void expect_bytes(uint32_t barrier, uint32_t bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes)
                 : "memory");
}

/* It may wait a short time for that. */
INLINE bool has_phase_ended(uint32_t barrier, uint32_t parity) {
    uint32_t ended;
    asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2; "
                 "selp.u32 %0, 1, 0, p; }"
                 : "=r"(ended)
                 : "r"(barrier), "r"(parity)
                 : "memory");
    return ended;
}

#define COPY_BOX(rank) \
    "cp.async.bulk.tensor." #rank "d.shared::cluster.global.mbarrier::complete_tx::bytes "

/* The coordinates of the box's corner start with the innermost. Zeros stand for what lies outside.
 */
INLINE void copy_box_2d(uint32_t address, const berth_gpu_tensor_map *map, uint32_t barrier,
                        uint32_t x, uint32_t y) {
    asm volatile(COPY_BOX(2) "[%0], [%1, {%3, %4}], [%2];" ::"r"(address), "l"(map), "r"(barrier),
                 "r"(x), "r"(y)
                 : "memory");
}

INLINE void copy_box_3d(uint32_t address, const berth_gpu_tensor_map *map, uint32_t barrier,
                        uint32_t x, uint32_t y, uint32_t z) {
    asm volatile(COPY_BOX(3) "[%0], [%1, {%3, %4, %5}], [%2];" ::"r"(address), "l"(map),
                 "r"(barrier), "r"(x), "r"(y), "r"(z)
                 : "memory");
}

INLINE uint64_t nanoseconds() {
    uint64_t now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    return now;
}

#endif

/* Begins a kernel that has nothing to fetch early. The one behind it may have. */
INLINE void follow_previous_kernel(void) {
    if (!FOR_HOPPER)
        return;
    let_next_kernel_start();
    wait_for_previous_kernel();
}

#endif

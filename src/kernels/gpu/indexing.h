/* Index arithmetic. The host runs this too, on constants. */
#ifndef BERTH_KERNELS_GPU_INDEXING_H
#define BERTH_KERNELS_GPU_INDEXING_H

#include "kernels/gpu/arguments.h"

#define INLINE static inline __attribute__((always_inline))
#if defined(BERTH_GPU_CUDA) || defined(BERTH_GPU_HIP)
#define PRAGMA(text) _Pragma(#text)
#else
#define PRAGMA(text)
#endif
#define UNROLL PRAGMA(clang loop unroll(full))
#define UNROLL_BY(count) PRAGMA(unroll count)

enum { OUTPUT = BERTH_GPU_INPUTS };

/* Returns the remainder, and leaves the quotient. */
INLINE uint32_t take(uint32_t *index, berth_gpu_divisor divisor) {
    uint32_t whole = *index;
    *index = ((uint32_t)((uint64_t)whole * divisor.multiplier >> 32) + whole) >> divisor.shift;
    return whole - *index * divisor.value;
}

typedef struct offsets {
    int32_t of[BERTH_GPU_INPUTS + 1];
} offsets;

INLINE offsets locate(const berth_gpu_loops *loops, uint32_t index) {
    offsets found = {{0}};
    UNROLL
    for (int axis = 0; axis < BERTH_GPU_RANK; axis++) {
        if (axis >= loops->rank)
            break;
        int32_t position = (int32_t)take(&index, loops->dims[axis]);
        UNROLL
        for (int i = 0; i <= OUTPUT; i++)
            found.of[i] += position * loops->strides[i][axis];
    }
    return found;
}

#endif

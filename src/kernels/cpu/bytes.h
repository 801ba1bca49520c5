/* Between vectors of floats and 8-bit integers in memory. */
#ifndef BERTH_KERNELS_CPU_BYTES_H
#define BERTH_KERNELS_CPU_BYTES_H

#include "kernels/cpu/functions.h"

/* At most `left` of them, from 0 to 255. */
INLINE ivec load_bytes(const uint8_t *from, int64_t left) {
    if (__builtin_expect(left >= LANES, 1))
        return widen_bytes(from);
    uint8_t some[LANES] = {0};
    memcpy(some, from, (size_t)left);
    return widen_bytes(some);
}

/* The low byte of each of at most `left` lanes. */
INLINE void store_bytes(uint8_t *to, ivec x, int64_t left) {
    uint8_t some[LANES];
    narrow_to_bytes(left >= LANES ? to : some, x);
    if (__builtin_expect(left < LANES, 0))
        memcpy(to, some, (size_t)left);
}

/* Rounds ties to even, adds the zero point and saturates, as ONNX does. `least` is the type's. */
INLINE ivec round_to_bytes(vec x, float zero_point, float least) {
    vec rounded = clamp_vec(x, least - zero_point, least + 255 - zero_point) + ROUNDER;
    return (ivec)(rounded + zero_point);
}

#endif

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

/* The same for twice as many, in 16 bits each. */
INLINE vec load_shorts(const uint8_t *from, int64_t left) {
    uint8_t some[2 * LANES] = {0};
    if (__builtin_expect(left < 2 * LANES, 0))
        from = memcpy(some, from, (size_t)left);
    return widen_to_shorts(from);
}

/* Of `left` columns of a product, from this one on. */
INLINE vec scales_of(const berth_integer_terms *terms, int64_t column, int64_t left) {
    return terms->scale_per_column ? load_some(terms->scales + column, left)
                                   : splat(terms->scales ? *terms->scales : 1);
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

#if !defined(round_two_to_bytes)
/* The same for two whole vectors of unsigned bytes, and stores them. */
INLINE void round_two_to_bytes(uint8_t *to, vec a, vec b, float zero_point) {
    narrow_to_bytes(to, round_to_bytes(a, zero_point, 0));
    narrow_to_bytes(to + LANES, round_to_bytes(b, zero_point, 0));
}
#endif

#endif

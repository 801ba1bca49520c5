/* No intrinsics: the compiler maps these vectors to whatever the target has. With 16 lanes this has
 * the tiles and layouts of AVX-512, which lets tests cover those on any CPU. */
#include <math.h>

DECLARE_VECTORS(BERTH_PORTABLE_LANES);
enum { PANEL_VECTORS = LANES == 16 ? 4 : 2, REQUIRED_FEATURES = 0 };

INLINE vec splat(float x) {
    uint32_t bits = 0;
    memcpy(&bits, &x, sizeof bits);
    return (vec)(bits + (uvec){0});
}

INLINE vec fma_vec(vec a, vec b, vec sum) {
    return a * b + sum;
}

#define accumulate fma_vec

INLINE vec sqrt_vec(vec x) {
    for (int i = 0; i < LANES; i++)
        x[i] = sqrtf(x[i]);
    return x;
}

INLINE vec floor_vec(vec x) {
    for (int i = 0; i < LANES; i++)
        x[i] = floorf(x[i]);
    return x;
}

INLINE vec max_vec(vec a, vec b) {
    return (vec)(((a > b) & (ivec)a) | (~(a > b) & (ivec)b));
}

INLINE vec min_vec(vec a, vec b) {
    return -max_vec(-a, -b);
}

#include "kernels/cpu/simd/by_lane.h"

INLINE vec dot_pairs(vec a, vec b, vec sum) {
    ivec low = ((ivec)((uvec)a << 16) >> 16) * ((ivec)((uvec)b << 16) >> 16);
    return (vec)((uvec)sum + (uvec)low + (uvec)(((ivec)a >> 16) * ((ivec)b >> 16)));
}

INLINE vec dot_codes(vec a, vec b, vec sum) {
    uvec total = (uvec)sum;
    for (int shift = 0; shift < 32; shift += 8)
        total += ((uvec)a >> shift & 0xff) * (uvec)((ivec)((uvec)b << (24 - shift)) >> 24);
    return (vec)total;
}

enum { CODE_BITS = 8, LEAST_OF_QUAD = -128 };
#define code_sums(sum) ((ivec)(sum))
#define dot_quads dot_codes

INLINE vec shuffle_bytes(const uint8_t *table, vec x) {
    uint8_t bytes[sizeof x];
    memcpy(bytes, &x, sizeof x);
    for (size_t i = 0; i < sizeof x; i++)
        bytes[i] = bytes[i] & 0x80 ? 0 : table[bytes[i] & 0xF];
    memcpy(&x, bytes, sizeof x);
    return x;
}

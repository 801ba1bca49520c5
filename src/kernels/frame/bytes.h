/* What frames need beyond kernels/cpu/simd.h: ways to get bytes into lanes. */
#ifndef BERTH_KERNELS_FRAME_BYTES_H
#define BERTH_KERNELS_FRAME_BYTES_H

#include "kernels/cpu/float16.h"

/* A vector is QUADS groups of four lanes, each of WINDOW bytes. */
enum { WINDOW = 16, QUADS = LANES / 4, NO_BYTE = 0x80 };
typedef uint32_t quad_vec __attribute__((vector_size(WINDOW)));

/* Each instruction set defines:
 *   load_windows(base, offsets) for each quad, the bytes at its offset
 *   pick_bytes(from, indices)   for each byte, that of its own quad at the index; 0 for NO_BYTE
 *   weigh_pairs(pairs, weights) the sum of each lane's two signed 16-bit products */
#if defined(__AVX2__) && !defined(BERTH_PORTABLE_LANES)

INLINE __m256i load_two_windows(const uint8_t *base, const int32_t *offsets) {
    return _mm256_loadu2_m128i((const void *)(base + offsets[1]),
                               (const void *)(base + offsets[0]));
}

#if defined(__AVX512F__)
#define load_windows(base, offsets)                                                    \
    ((ivec)_mm512_inserti64x4(_mm512_castsi256_si512(load_two_windows(base, offsets)), \
                              load_two_windows(base, (offsets) + 2), 1))
#define pick_bytes(from, indices) ((ivec)_mm512_shuffle_epi8((__m512i)(from), (__m512i)(indices)))
#define weigh_pairs(pairs, weights) ((ivec)_mm512_madd_epi16((__m512i)(pairs), (__m512i)(weights)))
#else
#define load_windows(base, offsets) ((ivec)load_two_windows(base, offsets))
#define pick_bytes(from, indices) ((ivec)_mm256_shuffle_epi8((__m256i)(from), (__m256i)(indices)))
#define weigh_pairs(pairs, weights) ((ivec)_mm256_madd_epi16((__m256i)(pairs), (__m256i)(weights)))
#endif

#else

typedef uint8_t bvec __attribute__((vector_size(sizeof(vec))));

INLINE ivec load_windows(const uint8_t *base, const int32_t *offsets) {
    ivec windows;
    for (int quad = 0; quad < QUADS; quad++)
        memcpy((char *)&windows + quad * WINDOW, base + offsets[quad], WINDOW);
    return windows;
}

INLINE ivec pick_bytes(ivec from, ivec indices) {
#if defined(__aarch64__) && !defined(BERTH_PORTABLE_LANES)
    return (ivec)vqtbl1q_u8((uint8x16_t)from, (uint8x16_t)indices);
#else
    bvec picked = {0};
    for (int i = 0; i < QUADS * WINDOW; i++)
        picked[i] = ((bvec)from)[i - i % WINDOW + ((bvec)indices)[i] % WINDOW];
    return (ivec)(picked & (bvec)((bvec)indices != NO_BYTE));
#endif
}

INLINE ivec weigh_pairs(ivec pairs, ivec weights) {
    return ((ivec)((uvec)pairs << 16) >> 16) * (weights & 0xffff) + (pairs >> 16) * (weights >> 16);
}

#endif

/* A float16 in the low half of each lane, and back. */
#if defined(__AVX512F__) && !defined(BERTH_PORTABLE_LANES)
#define to_halves(x) ((uvec)_mm512_cvtepu16_epi32(_mm512_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT)))
#define from_halves(x) ((vec)_mm512_cvtph_ps(_mm512_cvtepi32_epi16((__m512i)(x))))
#elif defined(__F16C__) && defined(__AVX2__) && !defined(BERTH_PORTABLE_LANES)
#define to_halves(x) ((uvec)_mm256_cvtepu16_epi32(_mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT)))
INLINE vec from_halves(uvec x) {
    return _mm256_cvtph_ps(_mm_packus_epi32(_mm256_castsi256_si128((__m256i)x),
                                            _mm256_extracti128_si256((__m256i)x, 1)));
}
#else
#define to_halves to_float16
#define from_halves from_float16
#endif

INLINE void store_window(uint8_t *to, ivec windows, int quad) {
    union {
        ivec whole;
        quad_vec quads[QUADS];
    } parts = {windows};
    memcpy(to, &parts.quads[quad], WINDOW);
}

INLINE vec to_float(ivec v) {
    return __builtin_convertvector(v, vec);
}

#endif

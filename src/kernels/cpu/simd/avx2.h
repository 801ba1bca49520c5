/* AVX2 with FMA, with or without AVX-VNNI: 16 registers of 8 floats. */
#include <immintrin.h>

DECLARE_VECTORS(8);
enum { PANEL_VECTORS = 2 };
#if defined(__AVXVNNI__)
enum { REQUIRED_FEATURES = BERTH_CPU_AVX2 | BERTH_CPU_AVX_VNNI };
#else
enum { REQUIRED_FEATURES = BERTH_CPU_AVX2 };
#endif

#define splat(x) ((vec)_mm256_set1_ps(x))
#define fma_vec(a, b, sum) ((vec)_mm256_fmadd_ps(a, b, sum))
#define sqrt_vec(x) ((vec)_mm256_sqrt_ps(x))
#define floor_vec(x) ((vec)_mm256_floor_ps(x))
#define max_vec(a, b) ((vec)_mm256_max_ps(a, b))
#define min_vec(a, b) ((vec)_mm256_min_ps(a, b))

INLINE vec load_first(const float *from, int count) {
    return _mm256_maskload_ps(from, (__m256i)((ivec){0, 1, 2, 3, 4, 5, 6, 7} < count));
}

/* In pieces, because AMD's masked store is microcoded. */
INLINE void store_first(float *to, vec v, int count) {
    __m128 part = _mm256_castps256_ps128(v);
    if (count & 4) {
        _mm_storeu_ps(to, part);
        part = _mm256_extractf128_ps(v, 1);
        to += 4;
    }
    if (count & 2) {
        memcpy(to, &part, 2 * sizeof *to);
        part = _mm_movehl_ps(part, part);
        to += 2;
    }
    if (count & 1)
        _mm_store_ss(to, part);
}

/* In assembly, as is dot_pairs: left to choose their order and registers, GCC spills the sums. */
INLINE vec accumulate(vec a, vec b, vec sum) {
    __asm__ volatile("vfmadd231ps %2, %1, %0" : "+x"(sum) : "x"(a), "x"(b));
    return sum;
}

INLINE vec dot_pairs(vec a, vec b, vec sum) {
#if defined(__AVXVNNI__)
    __asm__ volatile("%{vex%} vpdpwssd %2, %1, %0" : "+x"(sum) : "x"(a), "x"(b));
#else
    vec product;
    __asm__ volatile("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0"
                     : "+x"(sum), "=x"(product)
                     : "x"(a), "x"(b));
#endif
    return sum;
}

#if defined(__AVXVNNI__)
INLINE vec dot_codes(vec a, vec b, vec sum) {
    __asm__ volatile("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum) : "x"(a), "x"(b));
    return sum;
}

enum { CODE_BITS = 8, LEAST_OF_QUAD = -128 };
#define code_sums(sum) ((ivec)(sum))
#define dot_quads dot_codes
#else
INLINE vec dot_codes(vec a, vec b, vec sum) {
    vec product;
    __asm__ volatile("vpmaddubsw %3, %2, %1\n\tvpaddw %1, %0, %0"
                     : "+x"(sum), "=x"(product)
                     : "x"(a), "x"(b));
    return sum;
}

enum { CODE_BITS = 4 };
#define code_sums(sum) ((ivec)_mm256_madd_epi16((__m256i)(sum), _mm256_set1_epi16(1)))
#endif

#if defined(BERTH_SEVEN_BIT_WEIGHTS)
/* Sums of two products saturate at 16 bits, which such weights can't reach. */
INLINE vec dot_quads(vec a, vec b, vec sum) {
    static const int16_t ones[2 * LANES]
        __attribute__((aligned(sizeof(vec)))) = {1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1};
    vec product;
    __asm__ volatile("vpmaddubsw %3, %2, %1\n\tvpmaddwd %4, %1, %1\n\tvpaddd %1, %0, %0"
                     : "+x"(sum), "=&x"(product)
                     : "x"(a), "x"(b), "xm"(*(const __m256i *)ones));
    return sum;
}

enum { LEAST_OF_QUAD = -128 };
#define dot_quads dot_quads
#endif

#define shuffle_bytes(table, x)                                                                    \
    ((vec)_mm256_shuffle_epi8(_mm256_broadcastsi128_si256(_mm_loadu_si128((const void *)(table))), \
                              (__m256i)(x)))
#define widen_to_shorts(from) ((vec)_mm256_cvtepu8_epi16(_mm_loadu_si128((const void *)(from))))
#define widen_bytes(from) ((ivec)_mm256_cvtepu8_epi32(_mm_loadu_si64(from)))

/* Saturating packs take far fewer steps than narrowing each vector alone. */
#define round_two_to_bytes round_two_to_bytes
INLINE void round_two_to_bytes(uint8_t *to, vec a, vec b, float zero_point) {
    const vec most = splat(INT16_MAX);
    __m256i x = _mm256_packs_epi32(_mm256_cvtps_epi32(min_vec(most, a)),
                                   _mm256_cvtps_epi32(min_vec(most, b)));
    x = _mm256_adds_epi16(x, _mm256_set1_epi16((int16_t)zero_point));
    x = _mm256_permutevar8x32_epi32(_mm256_packus_epi16(x, x), (__m256i)(ivec){0, 4, 1, 5});
    _mm_storeu_si128((void *)to, _mm256_castsi256_si128(x));
}

INLINE void narrow_to_bytes(uint8_t *to, ivec x) {
    __m256i quads = _mm256_shuffle_epi8((__m256i)x, _mm256_set1_epi32(0x0c080400));
    _mm_storeu_si64(
        to, _mm_unpacklo_epi32(_mm256_castsi256_si128(quads), _mm256_extracti128_si256(quads, 1)));
}

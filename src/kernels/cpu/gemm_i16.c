/* Products of floats as scaled 16-bit integers, two steps of the depth to a word.
 *
 * Each row and each column is scaled to a Euclidean length just under 2^15. No element can then
 * exceed 16 bits, and by the Cauchy-Schwarz inequality no sum of products can exceed 31.
 *
 * A second product takes whole numbers as they are, and gives their sums modulo 2^32. */
#include "kernels/cpu/functions.h"
#include "kernels/cpu/join.h"

enum { FLOAT_SUMS = false, EXTRA_COLUMN_WORDS = 1, BYTE_RESULTS = false };
#define multiply_words dot_pairs

typedef struct panel_terms {
    const float *column_scales; /* NULL for bare sums */
} panel_terms;

#include "kernels/cpu/gemm_tiles.h"

/* Leaves room for rounding, which adds at most half the root of the depth. */
static const float scaled_length = 32600;

/* One more word follows them, and holds the scale as a float. */
static int64_t words_of(int64_t depth) {
    return (depth + 1) / 2;
}

static int64_t line_bytes(int64_t depth) {
    return (words_of(depth) + 1) * (int64_t)sizeof(word);
}

static bool squares_are_sound(float sum) {
    return sum > 0x1p-80F && sum < 0x1p100F;
}

/* For the rare line whose squares overflow or vanish in float. Not finite if an element isn't. */
static float length_in_doubles(const float *line, int64_t depth, int64_t stride,
                               const float *balance) {
    double sum = 0;
    for (int64_t k = 0; k < depth; k++) {
        double x = line[k * stride] * (balance ? balance[k] : 1);
        sum += x * x;
    }
    return sum < 0x1p-200 ? 0x1p-100F : (float)sqrt(sum);
}

INLINE uvec rounded(vec x, vec factor) {
    return (uvec)fma_vec(x, factor, splat(ROUNDER));
}

/* The low halves of all lanes of `a`, then of `b`. */
INLINE vec pack_halves(uvec a, uvec b) {
    typedef uint16_t halves __attribute__((vector_size(sizeof(vec))));
#if defined(__clang__)
    halves packed = {0};
    UNROLL
    for (int i = 0; i < 2 * LANES; i++)
        packed[i] = (uint16_t)(i < LANES ? a[i] : b[i - LANES]);
    return (vec)packed;
#else
    ivec even = 4 * lane_numbers();
    return (vec)__builtin_shuffle((halves)a, (halves)b, (halves)(even | (even + 2) << 16));
#endif
}

INLINE vec load_balanced(const float *row, const float *balance, int64_t k, int64_t left) {
    vec x = load_some(row + k, left);
    return balance ? x * load_some(balance + k, left) : x;
}

INLINE vec row_squares(const float *row, int64_t depth, const float *balance) {
    vec sums[4] = {0};
    int64_t k = 0;
    for (; k + 4 * LANES <= depth; k += 4 * LANES) {
        UNROLL
        for (int i = 0; i < 4; i++) {
            vec x = load_balanced(row, balance, k + i * LANES, LANES);
            sums[i] = fma_vec(x, x, sums[i]);
        }
    }
    for (; k < depth; k += LANES) {
        vec x = load_balanced(row, balance, k, depth - k);
        sums[0] = fma_vec(x, x, sums[0]);
    }
    return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

INLINE void pack_row(const float *row, int64_t depth, const float *balance, vec factor, word *out) {
    int64_t k = 0;
    for (; k + 2 * LANES <= depth; k += 2 * LANES)
        store(out + k / 2,
              pack_halves(rounded(load_balanced(row, balance, k, LANES), factor),
                          rounded(load_balanced(row, balance, k + LANES, LANES), factor)));
    if (k == depth)
        return;
    vec low = load_balanced(row, balance, k, depth - k);
    vec high =
        depth - k > LANES ? load_balanced(row, balance, k + LANES, depth - k - LANES) : splat(0);
    store_some(out + k / 2, pack_halves(rounded(low, factor), rounded(high, factor)),
               (depth - k + 1) / 2);
}

/* From the sums of squares of `count` lines. A line of zeros comes out with a tiny length. */
INLINE vec lengths_of(vec squares, const float *first, int64_t count, int64_t line_stride,
                      int64_t depth, int64_t stride, const float *balance) {
    vec lengths = sqrt_vec(squares);
    for (int i = 0; i < count; i++)
        if (__builtin_expect(!squares_are_sound(squares[i]), 0))
            lengths[i] = length_in_doubles(first + i * line_stride, depth, stride, balance);
    return lengths;
}

/* A vector of rows at a time, which shares out the slow root and division. */
INLINE void pack_each_row(const float *in, int64_t in_stride, int64_t rows, int64_t depth,
                          const float *balance, word *out, int64_t out_stride) {
    for (int64_t first = 0; first < rows; first += LANES) {
        int64_t count = berth_min(rows - first, LANES);
        const float *group = in + first * in_stride;
        vec squares[LANES];
        for (int64_t i = 0; i < LANES; i++)
            squares[i] = i < count ? row_squares(group + i * in_stride, depth, balance) : splat(1);
        vec lengths = lengths_of(join_each(BERTH_REDUCE_SUM, squares), group, count, in_stride,
                                 depth, 1, balance);
        vec factors = scaled_length / lengths;
        vec scales = lengths * (1 / scaled_length);
        for (int64_t i = 0; i < count; i++) {
            word *row = out + (first + i) * out_stride;
            pack_row(group + i * in_stride, depth, balance, splat(factors[i]), row);
            row[words_of(depth)] = scales[i];
        }
    }
}

static void pack_rows(const void *in, int64_t in_stride, int64_t rows, int64_t depth,
                      const float *balance, void *packed, int64_t packed_stride) {
    const int64_t stride = packed_stride / (int64_t)sizeof(word);
    if (balance)
        pack_each_row(in, in_stride, rows, depth, balance, packed, stride);
    else
        pack_each_row(in, in_stride, rows, depth, NULL, packed, stride);
}

/* A vector of columns. */
INLINE void pack_columns(const float *in, int64_t depth, int64_t width, vec factors, vec scales,
                         word *out) {
    for (int64_t k = 0; k < depth; k += 2) {
        const float *pair = in + k * width;
        uvec high = k + 1 < depth ? rounded(load(pair + width), factors) << 16 : (uvec){0};
        store(out + k / 2 * width, (vec)(high | (rounded(load(pair), factors) & 0xFFFF)));
    }
    store(out + words_of(depth) * width, scales);
}

static void pack_panel(const float *in, int64_t depth, int64_t width, void *packed) {
    for (int64_t column = 0; column < width; column += LANES) {
        vec squares = splat(0);
        for (int64_t k = 0; k < depth; k++) {
            vec x = load(in + k * width + column);
            squares = fma_vec(x, x, squares);
        }
        vec lengths = lengths_of(squares, in + column, LANES, 1, depth, width, NULL);
        pack_columns(in + column, depth, width, scaled_length / lengths,
                     lengths * (1 / scaled_length), (word *)packed + column);
    }
}

static void pack_whole_panel(const float *in, int64_t depth, int64_t width, void *packed) {
    for (int64_t column = 0; column < width; column += LANES)
        pack_columns(in + column, depth, width, splat(1), splat(1), (word *)packed + column);
}

INLINE void begin_panel(strip *s, const berth_gemm *gemm, int64_t column, int64_t vectors,
                        const word *extra) {
    (void)column, (void)vectors;
    s->terms.column_scales = gemm->integers.c_type == BERTH_I32 ? NULL : extra;
}

INLINE vec first_sum(const strip *s, int v) {
    (void)s, (void)v;
    return splat(0);
}

INLINE void end_sums(strip *s, vec *sums, int rows, int vectors) {
    if (!s->terms.column_scales)
        return;
    const char *row_scales = s->a + words_of(s->depth) * (int64_t)sizeof(word);
    const int64_t stride = opaque(s->a_stride);
    UNROLL
    for (int i = 0; i < rows * vectors; i++)
        sums[i] = fma_vec(__builtin_convertvector((ivec)sums[i], vec) *
                              load(s->terms.column_scales + i % vectors * LANES),
                          splat_word(row_scales + i / vectors * stride), s->bias[i % vectors]);
}

static void multiply_i16(const berth_gemm *gemm) {
    multiply(gemm, words_of(gemm->depth));
}

#define COMMON_FIELDS                                                          \
    .features = REQUIRED_FEATURES, .a_type = BERTH_I16, .b_type = BERTH_I16,   \
    .sum_type = BERTH_I32, .mr = TILE_ROWS, .nr = PANEL, .column_unit = LANES, \
    .max_block_depth = 768, .a_bytes = line_bytes, .b_bytes = line_bytes,      \
    .multiply = multiply_i16, .units_per_cycle = 3.1, .max_winograd_points = 6

const berth_gemm_config OWN_KERNEL(gemm_i16) = {
    .name = "int16 " VARIANT_NAME,
    COMMON_FIELDS,
    .input_type = BERTH_F32,
    .pack_a = pack_rows,
    .pack_b = pack_panel,
    .packing_cycles = 2,
    .min_columns = 64,
    .min_depth = 32,
};

const berth_gemm_config OWN_KERNEL(gemm_whole_i16) = {
    .name = "int8 in 16 bits " VARIANT_NAME,
    COMMON_FIELDS,
    .input_type = BERTH_U8,
    .pack_b = pack_whole_panel,
    .min_depth = 8,
};

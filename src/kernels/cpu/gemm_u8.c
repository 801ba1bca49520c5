/* Products of unsigned bytes and signed weights, four steps of the depth to a word, with exact
 * 32-bit sums.
 *
 * The sum of (a - za) w is wanted, where w is a weight less its zero point. A column whose w don't
 * fit a signed byte is stored as w - shift. Two more words follow each column: the sum of its w,
 * and its shift. The result is then the stored product, less za times the first, plus the row's sum
 * times the second. */
#include "kernels/cpu/bytes.h"

enum { FLOAT_SUMS = false, EXTRA_COLUMN_WORDS = 2, BYTE_RESULTS = true };
#define multiply_words dot_quads

typedef struct panel_terms {
    ivec start[PANEL_VECTORS], shift[PANEL_VECTORS];
    vec scale[PANEL_VECTORS];
    bool shifted, scaled;
} panel_terms;

#include "kernels/cpu/gemm_tiles.h"

static int64_t words_of(int64_t depth) {
    return berth_divide_up(depth, 4);
}

static int64_t row_bytes(int64_t depth) {
    return words_of(depth) * (int64_t)sizeof(word);
}

static int64_t column_bytes(int64_t depth) {
    return row_bytes(depth) + EXTRA_COLUMN_WORDS * (int64_t)sizeof(word);
}

static void pack_panel(const float *in, int64_t depth, int64_t width, void *packed) {
    word *out = packed;
    for (int64_t column = 0; column < width; column += LANES) {
        vec least = splat(0);
        vec most = splat(0);
        ivec total = {0};
        for (int64_t k = 0; k < depth; k++) {
            vec w = load(in + k * width + column);
            least = min_vec(least, w);
            most = max_vec(most, w);
            total += __builtin_convertvector(w, ivec);
        }
        vec shift = max_vec(most - 127, splat(0)) + min_vec(least + 128, splat(0));
        for (int64_t first = 0; first < depth; first += 4) {
            uvec quad = {0};
            for (int64_t k = first; k < berth_min(first + 4, depth); k++) {
                ivec w = __builtin_convertvector(load(in + k * width + column) - shift, ivec);
                quad |= ((uvec)w & 0xff) << (uint32_t)(8 * (k - first));
            }
            store(out + first / 4 * width + column, (vec)quad);
        }
        store(out + words_of(depth) * width + column, (vec)total);
        store(out + (words_of(depth) + 1) * width + column,
              (vec) __builtin_convertvector(shift, ivec));
    }
}

INLINE void begin_panel(strip *s, const berth_gemm *gemm, int64_t column, int64_t vectors,
                        const word *extra) {
    const berth_integer_terms *terms = &gemm->integers;
    s->terms.scaled = terms->c_type != BERTH_I32;
    s->terms.shifted = false;
    for (int64_t v = 0; v < vectors; v++) {
        uvec total = (uvec)load(extra + v * LANES);
        s->terms.start[v] = (ivec)(0 - total * (uint32_t)terms->a_zero_point);
        s->terms.shift[v] = (ivec)load(extra + (vectors + v) * LANES);
        s->terms.shifted |=
            max_lanes(abs_vec(__builtin_convertvector(s->terms.shift[v], vec)))[0] > 0;
        s->terms.scale[v] = terms->scale_per_column ? load_some(terms->scales + column + v * LANES,
                                                                s->columns - v * LANES)
                                                    : splat(terms->scales ? *terms->scales : 1);
    }
}

INLINE vec first_sum(const strip *s, int v) {
    return (vec)s->terms.start[v];
}

static __attribute__((noinline)) uint32_t sum_of_row(const char *row, int64_t depth) {
    uint32_t sum = 0;
    int64_t k = 0;
    vec sums = splat(0);
    for (; k + (int64_t)sizeof(vec) <= depth; k += sizeof(vec))
        sums = dot_quads(load(row + k), (vec)((uvec){0} + 0x01010101), sums);
    for (int i = 0; i < LANES; i++)
        sum += ((uvec)sums)[i];
    for (; k < depth; k++)
        sum += (uint8_t)row[k];
    return sum;
}

INLINE void end_sums(const strip *s, vec *sums, int rows, int vectors) {
    if (__builtin_expect(s->terms.shifted, 0)) {
        uint32_t row_sums[TILE_ROWS];
        for (int r = 0; r < rows; r++)
            row_sums[r] = sum_of_row(s->a + r * s->a_stride, s->depth);
        UNROLL
        for (int i = 0; i < rows * vectors; i++)
            sums[i] =
                (vec)((uvec)sums[i] + (uvec)s->terms.shift[i % vectors] * row_sums[i / vectors]);
    }
    if (!s->terms.scaled)
        return;
    UNROLL
    for (int i = 0; i < rows * vectors; i++)
        sums[i] = __builtin_convertvector((ivec)sums[i], vec) * s->terms.scale[i % vectors] +
                  s->bias[i % vectors];
}

static void multiply_u8(const berth_gemm *gemm) {
    multiply(gemm, words_of(gemm->depth));
}

const berth_gemm_config OWN_KERNEL(gemm_u8) = {
    .name = "int8 " VARIANT_NAME,
    .features = REQUIRED_FEATURES,
    .a_type = BERTH_U8,
    .b_type = BERTH_I8,
    .sum_type = BERTH_I32,
    .mr = TILE_ROWS,
    .nr = PANEL,
    .column_unit = LANES,
    /* Its sums stay exact only within one block. */
    .max_block_depth = BERTH_MAX_INTEGER_DEPTH,
    .a_bytes = row_bytes,
    .b_bytes = column_bytes,
    .pack_b = pack_panel,
    .multiply = multiply_u8,
    .units_per_cycle = 8,
};

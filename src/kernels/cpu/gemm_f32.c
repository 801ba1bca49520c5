/* Products in fp32. A panel holds its rows one after another. */
#include "kernels/cpu/variant.h"

enum { FLOAT_SUMS = true, EXTRA_COLUMN_WORDS = 0, BYTE_RESULTS = false };
#define multiply_words accumulate
typedef bool panel_terms; /* none */

#include "kernels/cpu/gemm_tiles.h"

INLINE void begin_panel(strip *s, const berth_gemm *gemm, int64_t column, int64_t vectors,
                        const word *extra) {
    (void)s, (void)gemm, (void)column, (void)vectors, (void)extra;
}

INLINE vec first_sum(const strip *s, int v) {
    return s->bias[v];
}

INLINE void end_sums(strip *s, vec *sums, int rows, int vectors) {
    (void)s, (void)sums, (void)rows, (void)vectors;
}

static int64_t line_bytes(int64_t depth) {
    return depth * (int64_t)sizeof(float);
}

static void multiply_f32(const berth_gemm *gemm) {
    multiply(gemm, gemm->depth);
}

const berth_gemm_config OWN_KERNEL(gemm_f32) = {
    .name = VARIANT_NAME,
    .features = REQUIRED_FEATURES,
    .input_type = BERTH_F32,
    .a_type = BERTH_F32,
    .b_type = BERTH_F32,
    .sum_type = BERTH_F32,
    .mr = TILE_ROWS,
    .nr = PANEL,
    .column_unit = LANES,
    .max_block_depth = 384,
    .a_bytes = line_bytes,
    .b_bytes = line_bytes,
    .multiply = multiply_f32,
    .units_per_cycle = 2,
    .max_winograd_points = BERTH_WIDEST_TILE,
};

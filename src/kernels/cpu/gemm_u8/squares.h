/* With Arm's i8mm, which multiplies two rows by two columns, eight bytes deep. Until they are
 * tidied, the sums of an even row and the next hold a square of results each. */
#include "kernels/cpu/gemm_u8/in_place.h"

enum { TILE_ROWS = 6, ROW_UNIT = 2, ROW_STEP_BYTES = 8, COLUMN_STEP_WORDS = 2 };
enum { UNITS_PER_CYCLE = 16, LEAST_WEIGHT = -128 };

static int64_t row_bytes(int64_t depth) {
    return berth_round_up(depth, ROW_STEP_BYTES);
}

INLINE void arrange_step(uvec *quads) {
    const uint32x4x2_t columns = vzipq_u32(quads[0], quads[1]);
    quads[0] = columns.val[0];
    quads[1] = columns.val[1];
}

INLINE void multiply_step(vec *sums, int rows, int vectors, tile_rows a, const word *b) {
    uint8x16_t pairs[TILE_ROWS / 2];
    UNROLL
    for (int r = 0; r < rows; r += 2)
        pairs[r / 2] = vcombine_u8(vld1_u8((const uint8_t *)row_at(a, r)),
                                   vld1_u8((const uint8_t *)row_at(a, r + (r + 1 < rows))));
    UNROLL
    for (int i = 0; i < 2 * vectors; i++) {
        const int8x16_t columns = (int8x16_t)load(b + i * LANES);
        UNROLL
        for (int r = 0; r < rows; r += 2)
            sums[r * vectors + i] =
                (vec)vusmmlaq_s32((int32x4_t)sums[r * vectors + i], pairs[r / 2], columns);
    }
}

INLINE void tidy_sums(vec *sums, int rows, int vectors, tile_rows a, int64_t depth) {
    (void)a, (void)depth;
    UNROLL
    for (int r = 0; r < rows; r += 2) {
        UNROLL
        for (vec *left = sums + r * vectors; left < sums + (r + 1) * vectors; left++) {
            const uint64x2_t squares[] = {(uint64x2_t)left[0], (uint64x2_t)left[vectors]};
            left[0] = (vec)vzip1q_u64(squares[0], squares[1]);
            left[vectors] = (vec)vzip2q_u64(squares[0], squares[1]);
        }
    }
}

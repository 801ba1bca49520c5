/* A matrix that is quantised in blocks, as MatMulNBits holds it. */
#ifndef BERTH_BASE_BLOCKS_H
#define BERTH_BASE_BLOCKS_H

#include "base/arithmetic.h"

#include <string.h>

/* Each array runs down one column after another, and a column starts at a whole byte. Codes and
 * zero points have 4 or 8 bits, the first in the low ones. */
typedef struct berth_block_matrix {
    const uint8_t *codes;       /* in whole blocks */
    const void *scales;         /* floats, which need not be aligned */
    const uint8_t *zero_points; /* NULL for the middle of the codes' range */
    int64_t depth, columns, block, bits;
} berth_block_matrix;

static inline int64_t berth_blocks_in_column(const berth_block_matrix *matrix) {
    return berth_divide_up(matrix->depth, matrix->block);
}

static inline int64_t berth_block_code_bytes(const berth_block_matrix *matrix) {
    return berth_blocks_in_column(matrix) * matrix->block * matrix->bits / 8;
}

static inline int64_t berth_block_zero_point_bytes(const berth_block_matrix *matrix) {
    return berth_divide_up(berth_blocks_in_column(matrix) * matrix->bits, 8);
}

static inline uint8_t berth_field_at(const uint8_t *fields, int64_t bits, int64_t index) {
    return bits == 8 ? fields[index] : fields[index / 2] >> (index % 2 * 4) & 0xF;
}

static inline float berth_block_scale(const berth_block_matrix *matrix, int64_t step,
                                      int64_t column) {
    const int64_t index = column * berth_blocks_in_column(matrix) + step / matrix->block;
    float scale = 0;
    memcpy(&scale, (const char *)matrix->scales + index * (int64_t)sizeof scale, sizeof scale);
    return scale;
}

static inline uint8_t berth_block_zero_point(const berth_block_matrix *matrix, int64_t step,
                                             int64_t column) {
    if (!matrix->zero_points)
        return matrix->bits == 8 ? 128 : 8;
    return berth_field_at(matrix->zero_points + column * berth_block_zero_point_bytes(matrix),
                          matrix->bits, step / matrix->block);
}

#endif

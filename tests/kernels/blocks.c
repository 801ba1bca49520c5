/* Products with a matrix that is quantised in blocks. */
#include "kernels/reference.h"

static berth_block_matrix random_matrix(void) {
    berth_block_matrix matrix = {.depth = PICK(between(1, 70), between(1, 256)),
                                 .columns = between(1, 70),
                                 .block = PICK(16, 32, 32, 48, 128, 512),
                                 .bits = (int64_t)berth_element_bits(config->b_type)};
    matrix.codes = random_bytes(matrix.columns * berth_block_code_bytes(&matrix));
    matrix.scales = noise(matrix.columns * berth_blocks_in_column(&matrix));
    if (one_in(2))
        matrix.zero_points = random_bytes(matrix.columns * berth_block_zero_point_bytes(&matrix));
    return matrix;
}

static double weight_at(const berth_block_matrix *matrix, int64_t k, int64_t column) {
    const uint8_t *codes = matrix->codes + column * berth_block_code_bytes(matrix);
    return (berth_field_at(codes, matrix->bits, k) - berth_block_zero_point(matrix, k, column)) *
           (double)berth_block_scale(matrix, k, column);
}

/* In 8 bits, whole numbers stay exact where each 32 of them have a peak of 127. */
static float *random_rows(int64_t rows, int64_t depth) {
    if (config->a_type == BERTH_F32)
        return spoiled_noise(rows * depth);
    float *a = noise(rows * depth);
    for (int64_t i = 0; i < rows * depth; i++) {
        const int64_t k = i % depth;
        a[i] =
            ldexpf((float)(k % 32 ? between(-127, 127) : PICK(-127, 127)), (int)(k / 32 % 3) - 8);
    }
    return a;
}

void check_block_gemm(void) {
    if (!config->pack_blocks)
        skip();
    const berth_block_matrix matrix = random_matrix();
    berth_gemm gemm = {PICK(1, between(1, 14)), matrix.columns, matrix.depth,
                       .c_stride = matrix.columns + PICK(0, 5),
                       .scale_block =
                           berth_min(matrix.block & -matrix.block, BERTH_MOST_SCALE_BLOCK)};
    const float *a = random_rows(gemm.rows, gemm.depth);
    const int64_t bytes =
        config->b_bytes(gemm.depth) + berth_scale_bytes(gemm.depth, gemm.scale_block);
    char *b = fenced(bytes * berth_round_up(gemm.columns, config->column_unit), 1);
    for (int64_t column = 0; column < gemm.columns; column += config->nr)
        config->pack_blocks(&matrix, 0, gemm.depth, column, gemm.scale_block, b + column * bytes);
    gemm.b = b;
    gemm.a = a;
    gemm.a_stride = gemm.depth * (int64_t)sizeof *a;
    pack_left_side(&gemm);
    result c = result_new((gemm.rows - 1) * gemm.c_stride + gemm.columns);
    gemm.c = c.data;
    gemm.epilogue = random_epilogue(&c, gemm.columns, true);
    for (int64_t r = 0; r < gemm.rows; r++)
        for (int64_t j = 0; j < gemm.columns; j++) {
            sum total = {0};
            for (int64_t k = 0; k < gemm.depth; k++) {
                const double x = a[r * gemm.depth + k];
                sum_add(&total, x * weight_at(&matrix, k, j));
                /* In 8 bits, the zero point's share is taken off afterwards. */
                if (config->pack_a)
                    total.magnitude += fabs(x) * berth_block_zero_point(&matrix, k, j);
            }
            expect_finished(&c, r * gemm.c_stride + j, &gemm.epilogue, j, total);
        }
    config->multiply(&gemm);
    result_check(&c);
}

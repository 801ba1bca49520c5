/* A model of AMX's registers, with the vocabulary of kernels/cpu/simd/amx.h. It is included ahead
 * of a portable variant, so that the loops around those instructions run on any CPU. */
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

typedef union amx_register {
    uint8_t bytes[16][64];
    uint32_t sums[16][16];
} amx_register;

static struct {
    int configured;
    amx_register registers[8];
} matrices;

/* The real instructions fault unless the registers have been given their shapes. */
static inline amx_register *matrix_register(int index) {
    if (!matrices.configured)
        abort();
    return &matrices.registers[index];
}

typedef int matrix_shapes;

static inline matrix_shapes begin_matrices(void) {
    const matrix_shapes earlier = matrices.configured;
    memset(&matrices, 0, sizeof matrices);
    matrices.configured = 1;
    return earlier;
}

#define end_matrices(earlier) (void)(matrices.configured = *(earlier))
#define zero_matrix(index) (void)memset(matrix_register(index), 0, sizeof(amx_register))

static inline void load_matrix(int index, const void *from, int64_t stride) {
    for (int row = 0; row < 16; row++)
        memcpy(matrix_register(index)->bytes[row], (const char *)from + row * stride, 64);
}

static inline void store_matrix(int index, void *to, int64_t stride) {
    for (int row = 0; row < 16; row++)
        memcpy((char *)to + row * stride, matrix_register(index)->bytes[row], 64);
}

#define multiply_matrices multiply_matrices
static inline void multiply_matrices(int sums, int a, int b) {
    amx_register *out = matrix_register(sums);
    const amx_register *left = matrix_register(a);
    const amx_register *right = matrix_register(b);
    for (int row = 0; row < 16; row++)
        for (int column = 0; column < 16; column++)
            for (int k = 0; k < 64; k++)
                out->sums[row][column] +=
                    (uint32_t)(left->bytes[row][k] *
                               (int8_t)right->bytes[k / 4][column * 4 + k % 4]);
}

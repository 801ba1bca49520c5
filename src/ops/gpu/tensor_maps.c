/* Tells Hopper's copy engine where a product's factors lie. */
#include "kernels/gpu/packing.h"
#include "ops/gpu/gemm.h"

enum { LINE_HALVES = BERTH_GPU_LINE_BYTES / 2, PANEL_CHUNK_HALVES = 8 * TILE };

static berth_status encode(const berth_gpu *gpu, berth_gpu_tensor_map *map, const void *first,
                           uint32_t rank, const uint64_t *dims, const uint64_t *strides,
                           const uint32_t *box, int swizzle) {
    const uint32_t steps[] = {1, 1, 1};
    return BERTH_GPU_CALL(gpu, tensor_map_encode, map, BERTH_CUDA_MAP_OF_HALVES, rank,
                          (void *)first, dims, strides, box, steps, 0, swizzle,
                          BERTH_CUDA_FETCH_128, 0);
}

berth_status berth_gpu_map_product(const berth_gpu *gpu, const berth_gpu_block_shape *block,
                                   berth_gpu_mapped_product *mapped) {
    const berth_gpu_product *product = &mapped->product;
    const berth_gpu_operands *operands = &product->operands;
    if (!operands->half_inputs[0])
        return BERTH_OK;
    BERTH_TRY(encode(gpu, &mapped->rows, operands->half_inputs[0], 2,
                     (uint64_t[]){product->image.channels, product->rows},
                     (uint64_t[]){product->matrix_step * sizeof(uint16_t)},
                     (uint32_t[]){LINE_HALVES, (uint32_t)block->rows}, BERTH_CUDA_SWIZZLE_128));
    /* In this order, a chunk of the depth arrives for all of a tile's columns before the next. */
    const uint64_t dims[] = {PANEL_CHUNK_HALVES, (uint64_t)berth_divide_up(product->columns, TILE),
                             product->vec4s / 2};
    const uint64_t strides[] = {(uint64_t)product->panel_units * 16, TILE * 16};
    const uint32_t box[] = {PANEL_CHUNK_HALVES, (uint32_t)block->columns / TILE, LINE_HALVES / 8};
    return encode(gpu, &mapped->columns, (const char *)operands->inputs[1] + SCALE_UNITS * 16, 3,
                  dims, strides, box, 0);
}

/* The host's side of kernels/gpu/product.c, whose warps load their operands directly into
 * registers: its packers, its tilings and what they cost. */
#include "kernels/gpu/packing.h"
#include "ops/gpu/gemm.h"

#include <math.h>

static berth_status pack_matrix(const berth_weight *weight, void *packed) {
    const berth_gpu_pack *pack = weight->recipe;
    for (uint32_t index = 0; index < pack->count; index++) {
        packed_column column = column_at(pack, index);
        pack_column(pack, weight->sources[0].data, column, 0, 1,
                    peak_of_column(pack, weight->sources[0].data, column, 0, 1), packed);
    }
    return BERTH_OK;
}

const berth_gpu_packer berth_gpu_float_packer = {
    .layout = BERTH_GPU_FLOAT_PANELS,
    .panel_columns = TILE,
    .k_tile_units = K_TILE_UNITS_IN_FLOATS,
    .pack = berth_gpu_kernel_pack,
    .unpack = berth_gpu_kernel_unpack,
    .pack_on_host = pack_matrix,
};

const berth_gpu_packer berth_gpu_half_packer = {
    .layout = BERTH_GPU_HALF_PANELS,
    .panel_columns = TILE,
    .header_units = SCALE_UNITS,
    .k_tile_units = K_TILE_UNITS_IN_HALVES,
    .pack = berth_gpu_kernel_pack,
    .unpack = berth_gpu_kernel_unpack,
    .pack_on_host = pack_matrix,
};

/* An estimate of one processor's cycles, from the published rates of an H100. */
static double cycles_of(const berth_gpu *gpu, const berth_gpu_launch *launch) {
    enum {
        BLOCK_LATENCY = 1500,
        LOAD_LATENCY = 500,
        TILE_FINISH = 150,
        K_TILE_FETCH = 50, /* of one operand, from the L2 cache */
        JOIN_LATENCY = 2500,
        SLICE_SUM = 60,
        MEASURED_EXCESS = 2, /* about what an H200 took, over what these add up to */
    };
    const berth_gpu_product *product = &launch->argument.product;
    int warps = (int)berth_gpu_warps_of(launch->kernel);
    int tiles = 1 << (product->column_bits + product->row_bits);
    /* A k_tile of halves is half the size, and two share each wait. */
    double share = (double)berth_element_bytes(launch->gemm->operand_type) / sizeof(float);
    double fetches =
        (share * (1 << product->column_bits) + (1 << product->row_bits)) * warps / tiles;
    int arithmetic = warps * launch->gemm->k_tile_cycles;
    int64_t each = berth_divide_up(launch->blocks, gpu->processors);
    double latency =
        (double)berth_divide_up(each, berth_gpu_kernel_desc_of(launch->kernel)->resident_blocks) *
        (BLOCK_LATENCY + LOAD_LATENCY * ceil(share * product->warp_k_tiles) + TILE_FINISH * tiles);
    double throughput =
        (double)(each * product->warp_k_tiles) * fmax(arithmetic, K_TILE_FETCH * fetches);
    double slices = product->slices.value;
    return BERTH_GPU_LAUNCH_CYCLES +
           MEASURED_EXCESS * (hypot(latency, throughput) +
                              (slices > 1 ? JOIN_LATENCY + SLICE_SUM * slices * tiles : 0));
}

double berth_gpu_configure_direct(const berth_gpu *gpu, berth_gpu_launch *launch) {
    enum { COUNTERS = BERTH_GPU_COUNTER_BYTES / sizeof(uint32_t) };
    berth_gpu_product *product = &launch->argument.product;
    berth_gpu_tiling tiling = launch->tiling;
    uint32_t tile = launch->gemm->tile;
    uint32_t tile_bits = tiling.column_bits + tiling.row_bits;
    product->column_bits = tiling.column_bits;
    product->row_bits = tiling.row_bits;
    product->slices = berth_gpu_divisor_of(tiling.slices);
    product->column_blocks =
        berth_gpu_divisor_of(berth_divide_up(product->columns, tile << tiling.column_bits));
    product->row_blocks =
        berth_gpu_divisor_of(berth_divide_up(product->rows, tile << tiling.row_bits));
    uint32_t warps_per_tile = berth_gpu_warps_of(launch->kernel) >> tile_bits;
    product->warp_k_tiles =
        (uint32_t)berth_divide_up(product->k_tiles, (int64_t)tiling.slices * warps_per_tile);
    int64_t items = berth_tensor_count(launch->step->outputs) / product->rows / product->columns;
    int64_t parts = items * product->column_blocks.value * product->row_blocks.value;
    launch->blocks = (uint32_t)(parts * tiling.slices);
    size_t tile_bytes = berth_element_bytes(launch->gemm->sum_type) * tile * tile;
    launch->partial_bytes = tiling.slices > 1 ? launch->blocks * tile_bytes << tile_bits : 0;
    if (tiling.slices > 1 && (parts > COUNTERS || launch->partial_bytes > BERTH_GPU_MOST_WORKSPACE))
        return INFINITY;
    return cycles_of(gpu, launch);
}

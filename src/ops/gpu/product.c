/* Convolutions and matrix products as launches of one kernel, and how each is cut up. */
#include "graph/operator.h"
#include "kernels/gpu/packing.h"
#include "ops/gpu/launch.h"

#include <math.h>

bool berth_gpu_filter_is_depthwise(const berth_tensor *filter) {
    return filter->dims[BERTH_FILTER_GROUP] > 1 && filter->dims[BERTH_FILTER_INPUT] == 1 &&
           berth_tensor_span(filter, BERTH_FILTER_SPREAD, BERTH_FILTER_Y) == 1;
}

static void add_source_axis(berth_gpu_loops *loops, const berth_tensor *source, int axis) {
    berth_gpu_loops_add(loops, source->dims[axis],
                        (int64_t[BERTH_GPU_OPERANDS]){source->strides[axis]});
}

static berth_status size_packing(berth_gpu_pack *pack, int64_t items, int64_t columns, int64_t taps,
                                 int64_t channels) {
    int64_t tap_vec4s = berth_divide_up(channels, 4);
    int64_t k_tiles = berth_divide_up(taps * tap_vec4s, K_TILE_VEC4S);
    int64_t count = items * berth_round_up(columns, TILE);
    BERTH_TRY(berth_gpu_check_count(count * berth_max(k_tiles * K_TILE_VEC4S, BERTH_GPU_LANES)));
    pack->count = (uint32_t)count;
    pack->k_tiles = (uint32_t)k_tiles;
    pack->panel_units = (uint32_t)(pack->halves ? SCALE_UNITS + k_tiles * K_TILE_UNITS_IN_HALVES
                                                : k_tiles * K_TILE_UNITS_IN_FLOATS);
    pack->panels = berth_gpu_divisor_of(berth_divide_up(columns, TILE));
    pack->tap_vec4s = berth_gpu_divisor_of(tap_vec4s);
    pack->column_count = (uint32_t)columns;
    pack->vec4s = (uint32_t)(taps * tap_vec4s);
    pack->channels = (uint32_t)channels;
    return BERTH_OK;
}

berth_status berth_gpu_filter_packing(const berth_tensor *filter, bool halves,
                                      berth_gpu_pack *pack) {
    BERTH_TRY(berth_gpu_check_count(berth_tensor_count(filter)));
    *pack = (berth_gpu_pack){.channel_step = (int32_t)filter->strides[BERTH_FILTER_INPUT],
                             .halves = halves};
    add_source_axis(&pack->items, filter, BERTH_FILTER_GROUP);
    add_source_axis(&pack->columns, filter, BERTH_FILTER_OUTPUT);
    add_source_axis(&pack->columns, filter, BERTH_FILTER_SPREAD);
    add_source_axis(&pack->taps, filter, BERTH_FILTER_X);
    add_source_axis(&pack->taps, filter, BERTH_FILTER_Y);
    return size_packing(pack, filter->dims[BERTH_FILTER_GROUP],
                        berth_tensor_span(filter, BERTH_FILTER_SPREAD, BERTH_FILTER_Y),
                        berth_tensor_span(filter, BERTH_FILTER_Y, BERTH_FILTER_INPUT),
                        filter->dims[BERTH_FILTER_INPUT]);
}

size_t berth_gpu_packed_bytes(const berth_gpu_pack *pack) {
    return (size_t)pack->count / TILE * pack->panel_units * 16;
}

static int64_t units_of_item(const berth_gpu_pack *pack) {
    return (int64_t)pack->panels.value * pack->panel_units;
}

static bool is_plain(const berth_gpu_axis *axis) {
    return axis->taps.value == 1 && axis->before == 0 && axis->after == 0;
}

static berth_status describe_convolution(const berth_step *step, berth_gpu_pack *pack,
                                         berth_gpu_product *product) {
    const berth_tensor *filter = &step->inputs[BERTH_CONVOLVE_FILTER];
    BERTH_TRY(berth_gpu_filter_packing(filter, pack->halves, pack));
    int64_t columns = pack->column_count;
    berth_gpu_loops_add(&product->items, filter->dims[BERTH_FILTER_GROUP],
                        (int64_t[]){pack->channels * step->inputs->strides[1], units_of_item(pack),
                                    columns, 0, columns});
    product->image = berth_gpu_image_of(step, pack->channels);
    product->row_step = (int32_t)step->output.dims[1];
    product->rows = (uint32_t)(berth_tensor_count(&step->output) / step->output.dims[1]);
    return BERTH_OK;
}

/* The left-hand matrix is an image of one line. A right-hand one that repeats is packed once. */
static berth_status describe_matrices(const berth_step *step, berth_gpu_pack *pack,
                                      berth_gpu_product *product) {
    const berth_tensor *a = &step->inputs[0];
    const berth_tensor *b = &step->inputs[1];
    int row = b->rank - 2;
    int64_t distinct = 1;
    for (int axis = row - 1; axis >= 0; axis--)
        if (b->strides[axis] != 0) {
            add_source_axis(&pack->items, b, axis);
            distinct *= b->dims[axis];
        }
    add_source_axis(&pack->columns, b, row + 1);
    pack->channel_step = (int32_t)b->strides[row];
    BERTH_TRY(size_packing(pack, distinct, b->dims[row + 1], 1, b->dims[row]));

    int64_t packed_step = units_of_item(pack);
    for (int axis = row - 1; axis >= 0; axis--) {
        berth_gpu_loops_add(&product->items, b->dims[axis],
                            (int64_t[]){a->strides[axis], b->strides[axis] ? packed_step : 0, 0, 0,
                                        step->output.strides[axis]});
        packed_step *= b->strides[axis] ? b->dims[axis] : 1;
    }
    berth_gpu_divisor one = berth_gpu_divisor_of(1);
    product->rows = (uint32_t)a->dims[row];
    product->row_step = (int32_t)step->output.strides[row];
    product->image = (berth_gpu_image){
        .y = {one, one, .input = 1},
        .x = {berth_gpu_divisor_of(product->rows), one, product->rows, .stride = 1,
              .step = (int32_t)a->strides[row]},
        .channel_step = 1,
        .channels = pack->channels,
        .wide = pack->channels % 4 == 0 && berth_gpu_steps_by_vec4s(a, row + 1),
    };
    return BERTH_OK;
}

/* A guess at one processor's cycles, from the published rates of an H100. */
static double cycles_of(berth_gpu_target target, const berth_gpu_product *product, bool halves,
                        int64_t blocks) {
    enum {
        RESIDENT_BLOCKS = 2,
        BLOCK_LATENCY = 1500,
        LOAD_LATENCY = 500,
        TILE_FINISH = 150,
        K_TILE_FETCH = 50, /* of one operand, from the second cache */
        K_TILE_ON_TENSOR_CORES = 25,
        K_TILE_IN_FLOATS = 190,
        JOIN_LATENCY = 2500,
        SLICE_SUM = 60,
    };
    int tiles = 1 << (product->column_bits + product->row_bits);
    /* A k_tile of halves is half the size, and two share each wait. */
    double share = halves ? 0.5 : 1;
    double fetches =
        (share * (1 << product->column_bits) + (1 << product->row_bits)) * BERTH_GPU_WARPS / tiles;
    int arithmetic = BERTH_GPU_WARPS * (halves ? K_TILE_ON_TENSOR_CORES : K_TILE_IN_FLOATS);
    int64_t each = berth_divide_up(blocks, target.processors);
    double latency =
        (double)berth_divide_up(each, RESIDENT_BLOCKS) *
        (BLOCK_LATENCY + LOAD_LATENCY * ceil(share * product->warp_k_tiles) + TILE_FINISH * tiles);
    double throughput =
        (double)(each * product->warp_k_tiles) * fmax(arithmetic, K_TILE_FETCH * fetches);
    double slices = product->slices.value;
    return hypot(latency, throughput) +
           (slices > 1 ? JOIN_LATENCY + SLICE_SUM * slices * tiles : 0);
}

double berth_gpu_product_cut(berth_gpu_target target, berth_gpu_launch *launch, berth_gpu_cut cut) {
    enum { COUNTERS = BERTH_GPU_COUNTER_BYTES / sizeof(uint32_t) };
    berth_gpu_product *product = &launch->argument.product;
    uint32_t tile_bits = cut.column_bits + cut.row_bits;
    product->column_bits = cut.column_bits;
    product->row_bits = cut.row_bits;
    product->slices = berth_gpu_divisor_of(cut.slices);
    product->column_blocks =
        berth_gpu_divisor_of(berth_divide_up(product->columns, TILE << cut.column_bits));
    product->row_blocks =
        berth_gpu_divisor_of(berth_divide_up(product->rows, TILE << cut.row_bits));
    product->warp_k_tiles = (uint32_t)berth_divide_up(
        product->k_tiles, cut.slices << (BERTH_GPU_WARP_BITS - tile_bits));
    int64_t items = berth_tensor_count(&launch->step->output) / product->rows / product->columns;
    int64_t parts = items * product->column_blocks.value * product->row_blocks.value;
    launch->blocks = (uint32_t)(parts * cut.slices);
    launch->partial_bytes =
        cut.slices > 1 ? (size_t)launch->blocks * TILE * TILE * sizeof(float) << tile_bits : 0;
    if (cut.slices > 1 && (parts > COUNTERS || launch->partial_bytes > BERTH_GPU_MOST_WORKSPACE))
        return INFINITY;
    return cycles_of(target, product, berth_gpu_multiplies_halves(launch->step), launch->blocks);
}

double berth_gpu_product_guess_slices(berth_gpu_target target, berth_gpu_launch *launch,
                                      berth_gpu_cut *cut) {
    enum { MOST_SLICES = 16 };
    double least = INFINITY;
    for (berth_gpu_cut benchmark = {cut->column_bits, cut->row_bits, 1};
         benchmark.slices <= MOST_SLICES; benchmark.slices++) {
        double cycles = berth_gpu_product_cut(target, launch, benchmark);
        if (cycles < least) {
            least = cycles;
            *cut = benchmark;
        }
    }
    return berth_gpu_product_cut(target, launch, *cut);
}

static void guess_cut(berth_gpu_target target, berth_gpu_launch *launch) {
    double least = INFINITY;
    berth_gpu_cut chosen = {0, 0, 1};
    for (uint32_t columns = 0; columns <= BERTH_GPU_WARP_BITS; columns++)
        for (uint32_t rows = 0; columns + rows <= BERTH_GPU_WARP_BITS; rows++) {
            berth_gpu_cut cut = {columns, rows, 1};
            double cycles = berth_gpu_product_guess_slices(target, launch, &cut);
            if (cycles < least) {
                least = cycles;
                chosen = cut;
            }
        }
    (void)berth_gpu_product_cut(target, launch, chosen);
}

berth_status berth_gpu_prepare_product(berth_gpu_target target, berth_gpu_launch *launches,
                                       size_t *count) {
    const berth_step *step = launches->step;
    berth_gpu_pack pack = {.halves = berth_gpu_multiplies_halves(step)};
    berth_gpu_product product = {.activation = step->activation};
    BERTH_TRY(step->kind == BERTH_STEP_CONVOLVE ? describe_convolution(step, &pack, &product)
                                                : describe_matrices(step, &pack, &product));
    product.columns = pack.column_count;
    product.vec4s = pack.vec4s;
    product.k_tiles = pack.k_tiles;
    product.panel_units = pack.panel_units;
    product.plain_rows = is_plain(&product.image.y) && is_plain(&product.image.x);
    product.tap_vec4s = pack.tap_vec4s;

    berth_gpu_launch *launch = launches;
    if (!launches->packed) {
        *++launch = *launches;
        launches->kernel = berth_gpu_kernel_pack;
        launches->blocks = pack.count / BERTH_GPU_WARPS;
        launches->operands[0] = &step->inputs[1];
        launches->operands[OUTPUT] = NULL;
        launches->packed_bytes = berth_gpu_packed_bytes(&pack);
        launches->argument.pack = pack;
    }
    launch->kernel = pack.halves ? berth_gpu_kernel_product_halves : berth_gpu_kernel_product;
    launch->operands[1] = NULL;
    launch->argument.product = product;
    guess_cut(target, launch);
    *count += (size_t)(launch - launches) + 1;
    return BERTH_OK;
}

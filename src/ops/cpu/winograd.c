/* Convolution by Winograd's method. A block of tiles is transformed, multiplied point by point
 * and transformed back while it is in one core's cache. */
#include "ops/cpu/image.h"

#include <string.h>

enum {
    /* Each weight is used once for each tile of a block. Weights that come from further away need
     * more tiles, or they can't be fetched as fast as they are used. */
    NEAR_WEIGHT_BYTES = 1 << 20,
    NEAR_BLOCK_TILES = 18,
    FAR_BLOCK_TILES = 30,
    MOST_BLOCK_TILES = FAR_BLOCK_TILES > (int)BERTH_MAX_MR ? FAR_BLOCK_TILES : (int)BERTH_MAX_MR,
};

static int64_t point_count(const berth_packing *packing) {
    return packing->points_y * packing->points_x;
}

static int64_t tiles_per_image(const berth_job *job) {
    const berth_window *window = &job->step->window;
    return berth_tiles_along(&window->y, job->packing.points_y) *
           berth_tiles_along(&window->x, job->packing.points_x);
}

/* Strides of an odd number of cache lines keep points, and tiles, out of each other's sets. */
static berth_tiles tiles_of(const berth_job *job, int64_t channels) {
    int64_t lines = berth_divide_up(channels, BERTH_WIDEST_VECTOR) | 1;
    return (berth_tiles){&job->step->window, (int)job->packing.points_y, (int)job->packing.points_x,
                         .point_stride = lines * BERTH_WIDEST_VECTOR,
                         .tile_stride =
                             (lines * point_count(&job->packing) + 1) * BERTH_WIDEST_VECTOR};
}

static berth_tiles input_tiles(const berth_job *job) {
    return tiles_of(job, job->packing.block_depth);
}

static berth_tiles product_tiles(const berth_job *job) {
    return tiles_of(job, berth_min(job->packing.columns, BERTH_GEMM_COLUMNS));
}

/* Where the parts of a thread's scratch start, in floats. The block's inputs come first. They are
 * kept for the tasks that follow, so later passes have room of their own, which most runs never
 * touch. */
typedef struct scratch_layout {
    int64_t products, zeros, passes, later_inputs, end;
} scratch_layout;

static scratch_layout layout_of(const berth_job *job) {
    const int64_t tiles = job->rows.largest;
    const int64_t pass_floats = sizeof(berth_tile_pass) / sizeof(float);
    scratch_layout layout = {.products = tiles * input_tiles(job).tile_stride};
    layout.zeros = layout.products + tiles * product_tiles(job).tile_stride;
    layout.passes = layout.zeros + berth_round_up(job->packing.block_depth, BERTH_WIDEST_VECTOR);
    layout.later_inputs = layout.passes + berth_round_up(tiles * pass_floats, BERTH_WIDEST_VECTOR);
    layout.end = layout.later_inputs + layout.products;
    return layout;
}

/* Tiles that are multiplied together, as runs within one image each. */
typedef struct tile_block {
    berth_tiles inputs, products;
    berth_piece runs[MOST_BLOCK_TILES];
    int run_count;
} tile_block;

static berth_tiles piece_of(berth_tiles tiles, berth_piece piece) {
    tiles.first = piece.first;
    tiles.count = piece.count;
    tiles.points += piece.done * tiles.tile_stride;
    tiles.passes += piece.done;
    return tiles;
}

static void transform_inputs(const berth_job *job, const berth_worker *worker, int64_t group,
                             const tile_block *block) {
    for (const berth_piece *run = block->runs; run < block->runs + block->run_count; run++) {
        berth_tiles tiles = piece_of(block->inputs, *run);
        berth_feature_map image =
            berth_input_image(job, worker, run->image, group, job->packing.groups);
        if (job->step->sum_type == BERTH_I32)
            worker->kernels->winograd_byte_input(
                &tiles, &image, (uint8_t)berth_worker_affine(worker, job->step->inputs).zero_point);
        else
            worker->kernels->winograd_input(&tiles, &image);
    }
}

static void transform_outputs(const berth_job *job, const berth_worker *worker,
                              const tile_block *block, int64_t channel, int64_t columns) {
    const berth_tensor *output = job->step->outputs;
    for (const berth_piece *run = block->runs; run < block->runs + block->run_count; run++) {
        const berth_tiles tiles = piece_of(block->products, *run);
        const int64_t offset = run->image * berth_tensor_span(output, 1, 4) + channel;
        const berth_epilogue epilogue = berth_epilogue_at(job, worker, offset, channel);
        void *image = (char *)berth_worker_address(worker, output) +
                      offset * (int64_t)berth_element_bytes(output->type);
        if (job->step->sum_type == BERTH_F32) {
            worker->kernels->winograd_output(&tiles, image, columns, output->dims[1], &epilogue);
            continue;
        }
        const berth_integer_terms terms = berth_integer_terms_at(job->step, worker, channel);
        worker->kernels->winograd_byte_output(&tiles, image, columns, output->dims[1], &epilogue,
                                              &terms);
    }
}

static void multiply_block(const berth_job *job, const berth_worker *worker,
                           const berth_product_part *part, const tile_block *block) {
    const berth_packing *packing = &job->packing;
    berth_gemm gemm = {
        .rows = block->inputs.count,
        .depth = packing->block_depth,
        .a_stride = block->inputs.tile_stride * (int64_t)sizeof(float),
        .c_stride = block->products.tile_stride,
        .integers.c_type = job->step->sum_type,
    };
    const char *weights = (const char *)berth_packed_weights(job, worker) +
                          berth_packing_chunk_offset(packing, part->group, part->columns.first);
    const int64_t column_bytes = job->gemm->b_bytes(packing->block_depth);
    for (int64_t done = 0; done < part->columns.count; done += BERTH_GEMM_COLUMNS) {
        int64_t columns = berth_min(part->columns.count - done, BERTH_GEMM_COLUMNS);
        gemm.columns = berth_round_up(columns, job->gemm->column_unit);
        for (int64_t point = 0; point < point_count(packing);
             point++, weights += column_bytes * gemm.columns) {
            gemm.b = weights;
            gemm.a = block->inputs.points + point * block->inputs.point_stride;
            gemm.c = block->products.points + point * block->products.point_stride;
            job->gemm->multiply(&gemm);
        }
        transform_outputs(job, worker, block,
                          part->group * packing->columns + part->columns.first + done, columns);
    }
}

/* Keeps only the tiles that have outputs left, and moves their passes to `passes`. */
static void keep_unfinished(tile_block *block, berth_tile_pass *passes) {
    berth_piece kept[MOST_BLOCK_TILES];
    int count = 0;
    for (const berth_piece *run = block->runs; run < block->runs + block->run_count; run++)
        for (int64_t i = 0; i < run->count; i++)
            if (block->inputs.passes[run->done + i].remaining) {
                passes[count] = block->inputs.passes[run->done + i];
                kept[count] = (berth_piece){run->image, run->first + i, 1, count};
                count++;
            }
    memcpy(block->runs, kept, (size_t)count * sizeof *kept);
    block->inputs.count = block->run_count = count;
    block->inputs.passes = block->products.passes = passes;
}

static berth_status run_winograd(const berth_job *job, berth_worker *worker, int64_t task) {
    const scratch_layout layout = layout_of(job);
    const berth_product_part part = berth_product_part_of(job, worker, task);
    tile_block block;
    block.inputs = input_tiles(job);
    block.inputs.count = part.rows.count;
    block.inputs.points = worker->scratch;
    block.inputs.passes = (berth_tile_pass *)(worker->scratch + layout.passes);
    block.inputs.zeros = worker->scratch + layout.zeros;
    block.inputs.pack = job->gemm->pack_a;
    block.inputs.balance = berth_group_balance(job, part.group);
    block.products = product_tiles(job);
    block.products.points = worker->scratch + layout.products;
    block.products.passes = block.inputs.passes;
    block.run_count = 0;
    BERTH_FOR_EACH_PIECE(piece, part.rows, tiles_per_image(job)) {
        block.runs[block.run_count++] = piece;
    }
    if (!part.rows_ready) {
        memset(worker->scratch + layout.zeros, 0, (size_t)job->packing.block_depth * sizeof(float));
        transform_inputs(job, worker, part.group, &block);
    }
    berth_tile_pass later_passes[MOST_BLOCK_TILES];
    for (;;) {
        multiply_block(job, worker, &part, &block);
        if (job->step->sum_type == BERTH_I32)
            return BERTH_OK;
        keep_unfinished(&block, later_passes);
        if (block.run_count == 0)
            return BERTH_OK;
        block.inputs.points = worker->scratch + layout.later_inputs;
        block.inputs.later_pass = true;
        transform_inputs(job, worker, part.group, &block);
    }
}

void berth_prepare_winograd(berth_job *job) {
    const berth_packing *packing = &job->packing;
    const berth_window *window = &job->step->window;
    bool near = berth_packing_bytes(packing) <= (size_t)packing->groups * NEAR_WEIGHT_BYTES;
    job->rows = berth_split_image(job, job->step->outputs->dims[0] * tiles_per_image(job),
                                  berth_tiles_along(&window->x, packing->points_x), job->gemm->mr,
                                  near ? NEAR_BLOCK_TILES : FAR_BLOCK_TILES);
    job->scratch_bytes = (size_t)layout_of(job).end * sizeof(float);
    job->run = run_winograd;
    berth_job_name(job, "winograd ");
    berth_job_name(job, (char[]){(char)('1' + packing->points_y - window->y.taps), 'x',
                                 (char)('1' + packing->points_x - window->x.taps), '\0'});
}

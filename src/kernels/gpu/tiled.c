/* Convolution and matrix products in halves, with both factors in shared memory.
 *
 * An image in halves is copied there as it is, several stages ahead of the tensor cores. Any other
 * passes through registers. So does a tile whose sums show that halves lacked the range: it is made
 * again, with a scale for each row. */
#include "kernels/gpu/copy_engine.h"

INLINE void sum_stages(const berth_gpu_product *job, const block_tile *tile, float *sums) {
    const tile_shape shape = tile->shape;
    const uint32_t ahead = shape.stages - 1;
    UNROLL_BY(1)
    for (uint32_t step = 0; step < smaller(ahead, tile->stage_count); step++)
        fetch_columns(job, tile, step, columns_address(shape, step));
    thread_rows rows = rows_of_thread(job, tile, 0, THREAD_ROWS);
    wait_for_image(job);
    UNROLL_BY(1)
    for (uint32_t step = 0; step < ahead; step++) {
        if (step < tile->stage_count)
            fetch_rows(job, tile, &rows, step, rows_address(shape, step));
        commit_copies();
    }
    prefetch_tile_terms(job, tile);
    uint32_t stage = 0;
    uint32_t spent = ahead;
    UNROLL_BY(1)
    for (uint32_t step = 0; step < tile->stage_count; step++) {
        wait_for_copies(ahead - 1);
        share_stage(shape);
        begin_stage(shape, stage, false, sums);
        if (step + ahead < tile->stage_count) {
            fetch_rows(job, tile, &rows, step + ahead, rows_address(shape, spent));
            fetch_columns(job, tile, step + ahead, columns_address(shape, spent));
        }
        commit_copies();
        end_stage(shape, stage, sums);
        spent = stage;
        stage = stage == ahead ? 0 : stage + 1;
    }
}

/* All pixels under a patch's windows, one after another. */
INLINE void fetch_halo(const berth_gpu_product *job, const block_tile *tile, uint32_t address) {
    const berth_gpu_image *image = &job->image;
    corner at = corner_of(image, tile->first_row);
    UNROLL_BY(1)
    for (uint32_t index = thread_index(); index < job->halo_chunks; index += tile->shape.threads) {
        uint32_t pixel = index;
        uint32_t chunk = take(&pixel, job->pixel_chunks);
        corner reach = {pixel, 0, 0};
        reach.x = take(&reach.y, job->halo_width);
        reach.offset = reach.y * image->y.step + reach.x * image->x.step + 8 * chunk;
        bool exists = is_inside(image, at, reach);
        int32_t offset = exists ? tile->item.of[0] + (int32_t)(at.offset + reach.offset) : 0;
        copy_async(address + pixel * job->halo_pitch + 16 * chunk,
                   job->operands.half_inputs[0] + offset, exists);
    }
}

/* With few channels, stages would fetch each pixel once for every tap. Here the whole filter and
 * the patch with its halo are fetched once, and each tap is only another place in that. */
INLINE void sum_patch(const berth_gpu_product *job, const block_tile *tile, float *sums) {
    const berth_gpu_image *image = &job->image;
    const uint32_t stage_bytes = tile->shape.columns * LINE_BYTES;
    uint32_t filter = rows_address(tile->shape, 0);
    uint32_t halo = filter + tile->stage_count * stage_bytes;
    UNROLL_BY(1)
    for (uint32_t step = 0; step < tile->stage_count; step++)
        fetch_columns(job, tile, step, filter + step * stage_bytes);
    wait_for_image(job);
    fetch_halo(job, tile, halo);
    commit_copies();
    prefetch_tile_terms(job, tile);
    wait_for_copies(0);
    block_barrier();

    warp_part part = part_of_warp(tile->shape);
    uint32_t line_bytes = job->halo_width.value * job->halo_pitch;
    halo += part.first_row / PATCH_SIDE * line_bytes + lane_index() % 16 * job->halo_pitch +
            lane_index() / 16 * 16;
    uint32_t k_tile = 0;
    UNROLL_BY(1)
    for (uint32_t y = 0; y < image->y.taps.value; y++) {
        UNROLL_BY(1)
        for (uint32_t x = 0; x < image->x.taps.value; x++) {
            uint32_t first =
                halo + y * image->y.dilation * line_bytes + x * image->x.dilation * job->halo_pitch;
            UNROLL_BY(1)
            for (uint32_t byte = 0; byte < 2 * image->channels; byte += 32, k_tile++) {
                const uint32_t rows[2] = {first + byte, first + byte + line_bytes};
                multiply_in_warp(part, rows, filter + k_tile / 4 * stage_bytes, k_tile % 4, sums);
            }
        }
    }
}

INLINE void find_row_scales(const berth_gpu_product *job, const block_tile *tile) {
    UNROLL_BY(1)
    for (uint32_t turn = 0; turn < turns_of(tile->shape); turn++) {
        thread_rows rows = rows_of_thread(job, tile, turn, gathered_rows(tile->shape));
        vec4 peaks = vec4_of(0);
        UNROLL_BY(1)
        for (uint32_t n = 0; n < 2 * tile->stage_count; n++) {
            vec4 x[THREAD_ROWS];
            gather_rows(job, &rows, vec4_of_thread(tile, n / 2) + n % 2, x);
            UNROLL
            for (uint32_t i = 0; i < gathered_rows(tile->shape); i++)
                peaks[i] = peak_with(peaks[i], x[i]);
        }
        UNROLL
        for (uint32_t i = 0; i < gathered_rows(tile->shape); i++) {
            float peak = across_some_lanes(LINE_CHUNKS, peaks[i], true);
            if (thread_index() % LINE_CHUNKS == 0)
                memory_of_tile()->of_row[rows.first + i * rows.step] =
                    inverse_of_scale(scale_for(peak));
        }
    }
    block_barrier();
}

INLINE void narrow_rows(const berth_gpu_product *job, const block_tile *tile, uint32_t step,
                        bool scaled, uint32_t address) {
    UNROLL_BY(1)
    for (uint32_t turn = 0; turn < turns_of(tile->shape); turn++) {
        thread_rows rows = rows_of_thread(job, tile, turn, gathered_rows(tile->shape));
        uint32_t chunk = address + place_of_chunk(rows.first, thread_index() % LINE_CHUNKS);
        UNROLL_BY(1)
        for (uint32_t half = 0; half < 2; half++) {
            vec4 x[THREAD_ROWS];
            gather_rows(job, &rows, vec4_of_thread(tile, step) + half, x);
            UNROLL
            for (uint32_t i = 0; i < gathered_rows(tile->shape); i++) {
                const float *inverse = &memory_of_tile()->of_row[rows.first + i * rows.step];
                if (scaled)
                    x[i] *= vec4_of(inverse_of_scale(*inverse));
                store_shared(chunk + i * rows.step * LINE_BYTES + 8 * half, narrow_vec4(x[i]));
            }
        }
    }
}

/* Two stages take turns. */
INLINE void sum_gathered(const berth_gpu_product *job, const block_tile *tile, bool scaled,
                         float *sums) {
    const tile_shape shape = tile->shape;
    clear_tile(shape, sums);
    UNROLL_BY(1)
    for (uint32_t step = 0; step < tile->stage_count; step++) {
        fetch_columns(job, tile, step, columns_address(shape, step % 2));
        commit_copies();
        narrow_rows(job, tile, step, scaled, rows_address(shape, step % 2));
        wait_for_copies(0);
        share_stage(shape);
        begin_stage(shape, step % 2, false, sums);
        end_stage(shape, step % 2, sums);
    }
}

TEMPLATE void multiply_tile(const berth_gpu_product *job, tile_shape shape, bool copied,
                            const berth_gpu_tensor_map *maps) {
    if (FOR_HOPPER)
        let_next_kernel_start();
    block_tile tile = tile_of_block(job, shape);
    float sums[MOST_SUMS];
    clear_tile(shape, sums);
    wait_for_filter(job);
    fetch_column_scales(job, &tile);
    bool summed = job->operands.half_inputs[0];
    if (!summed)
        wait_for_image(job);
    else if (copied)
        sum_copied(job, maps, &tile, sums);
    else if (shape.patch)
        sum_patch(job, &tile, sums);
    else
        sum_stages(job, &tile, sums);
    bool scaled = false;
    UNROLL_BY(1)
    for (;; summed = false) {
        if (!summed)
            sum_gathered(job, &tile, scaled, sums);
        if (!is_out_of_range(job, &tile, sums) || scaled)
            break;
        find_row_scales(job, &tile);
        scaled = true;
    }
    stage_sums(shape, scaled, sums);
    store_tile(job, &tile);
}

#define TILED_KERNEL(unused, name, rows, columns, threads, stages, loading, ...) \
    KERNEL(name, product) {                                                      \
        const tile_shape shape = {rows, columns, threads, stages,                \
                                  BERTH_GPU_##loading == BERTH_GPU_PATCH};       \
        multiply_tile(&job, shape, false, NULL);                                 \
    }
BERTH_GPU_TILED_PRODUCTS(TILED_KERNEL, )

#ifdef HAS_COPY_ENGINE
#define COPYING_KERNEL(unused, name, rows, columns, threads, stages, ...) \
    KERNEL(name, mapped_product) {                                        \
        const tile_shape shape = {rows, columns, threads, stages, false}; \
        multiply_tile(&job.product, shape, true, TENSOR_MAPS(name));      \
    }
BERTH_GPU_COPYING_PRODUCTS(COPYING_KERNEL, )
#endif

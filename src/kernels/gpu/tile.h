/* One warp's square of a product, over its own part of the depth.
 *
 * The order of a sum's terms is free. So each lane loads whole quads, straight into the registers
 * that are multiplied, and nothing passes through shared memory. */
#ifndef BERTH_KERNELS_GPU_TILE_H
#define BERTH_KERNELS_GPU_TILE_H

#include "kernels/gpu/common.h"
#include "kernels/gpu/packing.h"

/* Lane 4 g + t holds the sums of rows g + 8 i and columns 2 t + 8 j + {0, 1}. */
typedef struct tile_work {
    const float *image;
    const quad *panel;
    corner corners[4];
    uint32_t first_slab, end_slab, end_quad;
    float sums[2][4][4]; /* [i / 2][j][2 (i % 2) + {0, 1}] */
} tile_work;

/* Each has a loop of its own. Plain rows have one tap, and no padding. */
typedef enum reading { BY_ELEMENTS, BY_QUADS, BY_PLAIN_ROWS } reading;

INLINE void clear_sums(tile_work *work) {
    UNROLL
    for (int n = 0; n < TILE; n++)
        work->sums[n / 16][n / 4 % 4][n % 4] = 0;
}

INLINE void load_rows(const berth_gpu_product *job, const tile_work *work, uint32_t index,
                      reading how, quad *rows) {
    uint32_t tap = index;
    uint32_t channel = 4 * take(&tap, job->tap_quads);
    corner reach = {0, 0, 4 * index};
    if (how != BY_PLAIN_ROWS)
        reach = reach_of(&job->image, tap, channel);
    UNROLL
    for (int i = 0; i < 4; i++) {
        rows[i] = quad_of(0);
        if ((index < work->end_quad) &
            (how == BY_PLAIN_ROWS || is_inside(&job->image, work->corners[i], reach)))
            rows[i] = load_tap(&job->image, work->image, work->corners[i], reach, channel,
                               how != BY_ELEMENTS);
    }
}

INLINE void sum_floats(const berth_gpu_product *job, tile_work *work, reading how) {
    UNROLL_BY(2)
    for (uint32_t index = work->first_slab * SLAB_QUADS; index < work->end_quad; index++) {
        quad rows[4];
        load_rows(job, work, index, how, rows);
        const quad *columns = work->panel + index * TILE + thread_index() % 4 * 2;
        UNROLL
        for (int j = 0; j < 8; j++) {
            quad column = columns[j / 2 * 8 + j % 2];
            UNROLL
            for (int i = 0; i < 4; i++) {
                UNROLL
                for (int k = 0; k < 4; k++)
                    work->sums[i / 2][j / 2][i % 2 * 2 + j % 2] += rows[i][k] * column[k];
            }
        }
    }
}

#ifdef HAS_HALF_PRODUCTS
typedef uint32_t eight_halves __attribute__((vector_size(16), may_alias));

/* Lane 4 g + t has quad t of its four rows, and of columns g + 8 j. */
typedef struct slab {
    quad rows[4];
    eight_halves columns[2];
} slab;

INLINE void load_slab_rows(const berth_gpu_product *job, const tile_work *work, uint32_t number,
                           reading how, slab *into) {
    load_rows(job, work, number * SLAB_QUADS + thread_index() % SLAB_QUADS, how, into->rows);
}

INLINE void load_slab_columns(const tile_work *work, uint32_t number, slab *into) {
    const eight_halves *first = (const eight_halves *)work->panel + SCALE_UNITS + lane_index() +
                                number * SLAB_UNITS_IN_HALVES;
    if (number < work->end_slab) {
        into->columns[0] = first[0];
        into->columns[1] = first[BERTH_GPU_LANES];
    }
}

INLINE void take_slab(const berth_gpu_product *job, tile_work *work, reading how, uint32_t refill,
                      quad scales, quad *peaks, slab *now) {
    uint32_t a[2][4];
    UNROLL
    for (int i = 0; i < 4; i++) {
        (*peaks)[i] = settled(peak_with((*peaks)[i], now->rows[i]));
        narrow_row(now->rows[i] * quad_of(scales[i]), i % 2, a[i / 2]);
    }
    load_slab_rows(job, work, refill, how, now);
    UNROLL
    for (int n = 0; n < 8; n++) {
        eight_halves b = now->columns[n / 4];
        multiply_halves(work->sums[n % 2][n / 2], a[n % 2], b[n / 2 % 2 * 2], b[n / 2 % 2 * 2 + 1]);
    }
    load_slab_columns(work, refill, now);
}

/* A slab's registers are loaded again as soon as they are free, and two slabs share each wait for
 * the cache. Returns the largest magnitude that this lane has met in each row. */
INLINE quad sum_scaled(const berth_gpu_product *job, tile_work *work, reading how, quad scales) {
    const int ahead = how == BY_ELEMENTS ? 1 : 2;
    quad peaks = quad_of(0);
    slab ring[2] = {{{{0}}, {{0}}}, {{{0}}, {{0}}}};
    UNROLL
    for (int s = 0; s < ahead; s++) {
        load_slab_rows(job, work, work->first_slab + s, how, &ring[s]);
        load_slab_columns(work, work->first_slab + s, &ring[s]);
    }
    UNROLL_BY(1)
    for (uint32_t number = work->first_slab;;) {
        take_slab(job, work, how, number + ahead, scales, &peaks, &ring[0]);
        if (++number == work->end_slab)
            return peaks;
        if (ahead == 1)
            continue;
        take_slab(job, work, how, number + ahead, scales, &peaks, &ring[1]);
        if (++number == work->end_slab)
            return peaks;
    }
}

/* Whether a row's sums are so small that they may come from its faintest elements, which float16
 * rounds coarsely. A column's largest weight is at least 2^14. */
INLINE bool has_faint_sums(const tile_work *work, int row) {
    float largest = 0;
    UNROLL
    for (int n = 0; n < 8; n++)
        largest = __builtin_fmaxf(largest,
                                  __builtin_fabsf(work->sums[row / 2][n / 2][row % 2 * 2 + n % 2]));
    return across_four_lanes(largest, true) < 0x1p14F * 0x1p-12F;
}

/* Nearly all rows suit halves as they are. A warp that meets one that is too large or too faint
 * starts again, with a scale for each row. */
INLINE void sum_halves(const berth_gpu_product *job, tile_work *work, reading how) {
    float of_column = ((const float *)work->panel)[lane_index()];
    quad scales = quad_of(1);
    quad peaks;
    if (how == BY_PLAIN_ROWS)
        peaks = sum_scaled(job, work, BY_PLAIN_ROWS, scales);
    else if (how == BY_QUADS)
        peaks = sum_scaled(job, work, BY_QUADS, scales);
    else
        peaks = sum_scaled(job, work, BY_ELEMENTS, scales);
    bool suits = true;
    UNROLL
    for (int i = 0; i < 4; i++) {
        peaks[i] = across_four_lanes(peaks[i], true);
        bool faint = has_faint_sums(work, i);
        suits &= suits_halves(peaks[i]) && (!faint || peaks[i] == 0);
    }
    if (!all_lanes(suits)) {
        UNROLL
        for (int i = 0; i < 4; i++)
            scales[i] = scale_for(peaks[i]);
        clear_sums(work);
        sum_scaled(job, work, BY_ELEMENTS, scales);
    }
    UNROLL
    for (int n = 0; n < 8; n++) {
        uint32_t column = thread_index() % 4 * 2 + n / 2 * 8 + n % 2;
        float inverse = lane_exchange(of_column, lane_index() ^ column);
        UNROLL
        for (int i = 0; i < 4; i++)
            work->sums[i / 2][n / 2][i % 2 * 2 + n % 2] *=
                __builtin_fminf(inverse * inverse_of_scale(scales[i]), __FLT_MAX__);
    }
}
#else
/* No such GPU is given a matrix in halves. */
#define sum_halves(job, work, how) ((void)0)
#endif

INLINE void sum_tile(const berth_gpu_product *job, tile_work *work, bool halves) {
    reading how = !job->image.wide || !is_aligned(work->image) ? BY_ELEMENTS
                  : job->plain_rows                            ? BY_PLAIN_ROWS
                                                               : BY_QUADS;
    if (halves)
        sum_halves(job, work, how);
    else if (how == BY_ELEMENTS)
        sum_floats(job, work, BY_ELEMENTS);
    else
        sum_floats(job, work, BY_QUADS);
}

#endif

/* One warp's square of a product, over its own part of the depth.
 *
 * The order of a sum's terms is free. So each lane loads whole vec4s, straight into the registers
 * that are multiplied, and nothing passes through shared memory. */
#ifndef BERTH_KERNELS_GPU_TILE_H
#define BERTH_KERNELS_GPU_TILE_H

#include "kernels/gpu/operands.h"
#include "kernels/gpu/packing.h"

/* A tile is 2 x 4 fragments, each of which is the result of one instruction of the tensor cores.
 * Of each fragment, lane t of quad g holds four sums: rows g and g + 8, at columns 2 t and
 * 2 t + 1. */
enum { FRAGMENT_ROWS = 16, FRAGMENT_COLUMNS = 8, LANE_ROW_STEP = 8 };

typedef struct tile_work {
    const float *image;
    const vec4 *panel;
    corner corners[4];
    uint32_t first_k_tile, end_k_tile, end_vec4;
    float sums[2][4][4]; /* [row fragment][column fragment][element] */
} tile_work;

typedef struct sum_place {
    int row_fragment, column_fragment, element;
} sum_place;

/* Where the nth of a lane's 32 sums lies. */
INLINE sum_place place_of_sum(int n) {
    sum_place at = {.row_fragment = n / 16, .column_fragment = n / 4 % 4, .element = n % 4};
    return at;
}

/* The sum for one of a lane's four rows and one of its eight columns. */
#define SUM_AT(work, row, column) \
    (work)->sums[(row) / 2][(column) / 2][(row) % 2 * 2 + (column) % 2]

/* How far one of a lane's eight columns is from its first. */
#define COLUMN_OFFSET(column) ((column) / 2 * FRAGMENT_COLUMNS + (column) % 2)

/* Each has a loop of its own. Plain rows have one tap, and no padding. */
typedef enum reading { BY_ELEMENTS, BY_VEC4S, BY_PLAIN_ROWS } reading;

INLINE void clear_sums(tile_work *work) {
    UNROLL
    for (int n = 0; n < TILE; n++) {
        sum_place at = place_of_sum(n);
        work->sums[at.row_fragment][at.column_fragment][at.element] = 0;
    }
}

INLINE void load_rows(const berth_gpu_product *job, const tile_work *work, uint32_t index,
                      reading how, vec4 *rows) {
    uint32_t tap = index;
    uint32_t channel = 4 * take(&tap, job->tap_vec4s);
    corner reach = {0, 0, 4 * index};
    if (how != BY_PLAIN_ROWS)
        reach = reach_of(&job->image, tap, channel);
    UNROLL
    for (int i = 0; i < 4; i++) {
        rows[i] = vec4_of(0);
        if ((index < work->end_vec4) &
            (how == BY_PLAIN_ROWS || is_inside(&job->image, work->corners[i], reach)))
            rows[i] = load_tap(&job->image, work->image, work->corners[i], reach, channel,
                               how != BY_ELEMENTS);
    }
}

INLINE void sum_floats(const berth_gpu_product *job, tile_work *work, reading how) {
    UNROLL_BY(2)
    for (uint32_t index = work->first_k_tile * K_TILE_VEC4S; index < work->end_vec4; index++) {
        vec4 rows[4];
        load_rows(job, work, index, how, rows);
        const vec4 *columns = work->panel + index * TILE + lane_in_quad() * 2;
        UNROLL
        for (int j = 0; j < 8; j++) {
            vec4 column = columns[COLUMN_OFFSET(j)];
            UNROLL
            for (int i = 0; i < 4; i++) {
                UNROLL
                for (int k = 0; k < 4; k++)
                    SUM_AT(work, i, j) += rows[i][k] * column[k];
            }
        }
    }
}

#ifdef HAS_HALF_PRODUCTS
/* Lane 4 g + t has vec4 t of its four rows, and of columns g + 8 j. */
typedef struct k_tile {
    vec4 rows[4];
    four_halves columns[4];
} k_tile;

INLINE void load_k_tile_rows(const berth_gpu_product *job, const tile_work *work, uint32_t number,
                             reading how, k_tile *into) {
    load_rows(job, work, number * K_TILE_VEC4S + thread_index() % K_TILE_VEC4S, how, into->rows);
}

INLINE void load_k_tile_columns(const tile_work *work, uint32_t number, k_tile *into) {
    const vec4 *unit = work->panel + SCALE_UNITS + number * K_TILE_UNITS_IN_HALVES +
                       lane_in_quad() / 2 * TILE + quad_index();
    if (number < work->end_k_tile) {
        UNROLL
        for (int j = 0; j < 4; j++)
            into->columns[j] =
                ((const four_halves *)(unit + FRAGMENT_COLUMNS * j))[lane_in_quad() % 2];
    }
}

INLINE void take_k_tile(const berth_gpu_product *job, tile_work *work, reading how, uint32_t refill,
                        vec4 scales, vec4 *peaks, k_tile *now) {
    uint32_t a[2][4];
    UNROLL
    for (int i = 0; i < 4; i++) {
        (*peaks)[i] = keep_in_order(peak_with((*peaks)[i], now->rows[i]));
        narrow_row(now->rows[i] * vec4_of(scales[i]), i % 2, a[i / 2]);
    }
    load_k_tile_rows(job, work, refill, how, now);
    UNROLL
    for (int n = 0; n < 8; n++) {
        int row_fragment = n % 2;
        int column_fragment = n / 2;
        four_halves b = now->columns[column_fragment];
        multiply_halves(work->sums[row_fragment][column_fragment], a[row_fragment], b[0], b[1]);
    }
    load_k_tile_columns(work, refill, now);
}

/* A k_tile's registers are loaded again as soon as they are free, and two k_tiles share each wait
 * for the cache. Returns the largest magnitude that this lane has met in each row. */
INLINE vec4 sum_scaled(const berth_gpu_product *job, tile_work *work, reading how, vec4 scales) {
    const int ahead = how == BY_ELEMENTS ? 1 : 2;
    vec4 peaks = vec4_of(0);
    k_tile ring[2] = {{{{0}}, {{0}}}, {{{0}}, {{0}}}};
    UNROLL
    for (int s = 0; s < ahead; s++) {
        load_k_tile_rows(job, work, work->first_k_tile + s, how, &ring[s]);
        load_k_tile_columns(work, work->first_k_tile + s, &ring[s]);
    }
    UNROLL_BY(1)
    for (uint32_t number = work->first_k_tile;;) {
        take_k_tile(job, work, how, number + ahead, scales, &peaks, &ring[0]);
        if (++number == work->end_k_tile)
            return peaks;
        if (ahead == 1)
            continue;
        take_k_tile(job, work, how, number + ahead, scales, &peaks, &ring[1]);
        if (++number == work->end_k_tile)
            return peaks;
    }
}

/* Whether a row's sums are so small that they may come from its faintest elements, which float16
 * rounds coarsely. A column's largest weight is at least 2^14. */
INLINE bool has_faint_sums(const tile_work *work, int row) {
    float largest = 0;
    UNROLL
    for (int n = 0; n < 8; n++)
        largest = __builtin_fmaxf(largest, __builtin_fabsf(SUM_AT(work, row, n)));
    return across_four_lanes(largest, true) < 0x1p14F * 0x1p-12F;
}

/* Nearly all rows suit halves as they are. A warp that meets one that is too large or too faint
 * starts again, with a scale for each row. */
INLINE void sum_halves(const berth_gpu_product *job, tile_work *work, reading how) {
    float of_column = ((const float *)work->panel)[lane_index()];
    vec4 scales = vec4_of(1);
    vec4 peaks;
    if (how == BY_PLAIN_ROWS)
        peaks = sum_scaled(job, work, BY_PLAIN_ROWS, scales);
    else if (how == BY_VEC4S)
        peaks = sum_scaled(job, work, BY_VEC4S, scales);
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
        uint32_t column = lane_in_quad() * 2 + COLUMN_OFFSET(n);
        float inverse = lane_exchange(of_column, lane_index() ^ column);
        UNROLL
        for (int i = 0; i < 4; i++)
            SUM_AT(work, i, n) *=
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
                                                               : BY_VEC4S;
    if (halves)
        sum_halves(job, work, how);
    else if (how == BY_ELEMENTS)
        sum_floats(job, work, BY_ELEMENTS);
    else
        sum_floats(job, work, BY_VEC4S);
}

#endif

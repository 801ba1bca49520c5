/* Two taps each way, reading only the rows that hold them. The taps of four columns lie in one, two
 * or four windows of a row, from which a byte shuffle sorts them into pairs. */
#include "kernels/frame/pixels.h"

enum { MAX_WINDOWS = 4, WEIGHT_ONE = 1 << 14, ROWS_AHEAD = 3 };

/* What is the same in every row, for some columns of the picture. */
typedef struct tile {
    uint32_t picks[3][MAX_WINDOWS][TILE];
    int32_t weights[3][TILE];
    int32_t offsets[3][MAX_WINDOWS][TILE / 4]; /* by plane */
    int32_t bytes[3][TILE][2];                 /* where in a row the taps are */
    int64_t first, count;
    int windows;
} tile;

static void find_taps(const berth_frame_job *job, const berth_frame_view *view, tile *columns) {
    for (int k = 0; k < 3; k++) {
        const berth_frame_component *part = &job->components[k];
        /* Lanes past the picture's edge come to repeat its last samples. */
        for (int64_t i = 0; i < berth_round_up(columns->count, LANES); i++) {
            berth_frame_pair x = berth_frame_nearest_two(&view->x[k > 0], columns->first + i);
            int32_t right = (int32_t)(x.fraction * (2 * WEIGHT_ONE) + 1) / 2;
            columns->weights[k][i] = right << 16 | (WEIGHT_ONE - right);
            for (int tap = 0; tap < 2; tap++)
                columns->bytes[k][i][tap] =
                    (part->offset + x.index[tap] * part->stride) * part->sample_size;
        }
    }
}

/* Whether the windows are enough for every four columns. One for each always is. */
static bool place_windows(const berth_frame_job *job, tile *columns) {
    int64_t each = 4 / columns->windows;
    int32_t size = job->components[0].sample_size;
    for (int64_t i = 0; i < berth_round_up(columns->count, LANES); i += each) {
        int64_t window = i % 4 / each;
        int64_t starts[3] = {INT32_MAX, INT32_MAX, INT32_MAX};
        for (int k = 0; k < 3; k++) {
            int64_t *start = &starts[plane_of(job->packing, k)];
            /* At the end of a row the window begins early, so that it stays inside. */
            *start = berth_min(*start, berth_min(columns->bytes[k][i][0],
                                                 job->components[k].row_size * size - WINDOW));
        }
        for (int k = 0; k < 3; k++) {
            int32_t start = (int32_t)starts[plane_of(job->packing, k)];
            if (columns->bytes[k][i + each - 1][1] >= start + WINDOW)
                return false;
            columns->offsets[plane_of(job->packing, k)][window][i / 4] = start;
            for (int64_t x = i - i % 4; x < i - i % 4 + 4; x++) {
                bool inside = x >= i && x < i + each;
                uint32_t left = inside ? columns->bytes[k][x][0] - start : NO_BYTE;
                uint32_t right = inside ? columns->bytes[k][x][1] - start : NO_BYTE;
                uint32_t low = left | right << 16;
                uint32_t high = size == 2 && inside ? low + 0x00010001 : NO_BYTE * 0x00010001U;
                columns->picks[k][window][x] = low | high << 8;
            }
        }
    }
    return true;
}

/* The product is signed, so samples of 16 bits are moved to its range and back. */
INLINE vec weigh(ivec pairs, ivec weights, bool deep) {
    if (deep)
        return to_float(weigh_pairs(pairs ^ (int32_t)0x80008000, weights) + 0x8000 * WEIGHT_ONE);
    return to_float(weigh_pairs(pairs, weights));
}

/* One row of the `count` components that share a plane, the first of which has its number. */
INLINE void sample_plane(const berth_frame_component *part, const berth_frame_axis *axis, int plane,
                         int count, int windows, bool deep, const tile *columns, int64_t y,
                         row_samples *samples) {
    berth_frame_pair down = berth_frame_nearest_two(axis, y);
    const uint8_t *rows[2] = {part->plane + down.index[0] * part->pitch,
                              part->plane + down.index[1] * part->pitch};
    /* A frame is seldom in the cache, and the processor cannot guess which rows are skipped. */
    berth_frame_pair next = berth_frame_nearest_two(axis, y + ROWS_AHEAD);
    const uint8_t *coming[2] = {part->plane + next.index[0] * part->pitch,
                                part->plane + next.index[1] * part->pitch};
    vec upper = splat((1 - down.fraction) / WEIGHT_ONE);
    vec lower = splat(down.fraction / WEIGHT_ONE);
    for (size_t i = 0, end = columns->count; i < end; i += LANES) {
        ivec pairs[3][2] = {0};
        UNROLL
        for (int tap = 0; tap < 2; tap++) {
            __builtin_prefetch(coming[tap] + columns->offsets[plane][0][i / 4]);
            UNROLL
            for (int w = 0; w < windows; w++) {
                ivec bytes = load_windows(rows[tap], &columns->offsets[plane][w][i / 4]);
                UNROLL
                for (int k = 0; k < count; k++)
                    pairs[k][tap] |=
                        pick_bytes(bytes, (ivec)load(&columns->picks[plane + k][w][i]));
            }
        }
        UNROLL
        for (int k = 0; k < count; k++) {
            ivec weights = (ivec)load(&columns->weights[plane + k][i]);
            store(&samples->of[plane + k][i], fma_vec(weigh(pairs[k][0], weights, deep), upper,
                                                      weigh(pairs[k][1], weights, deep) * lower));
        }
    }
}

INLINE void sample_windows(const berth_frame_job *job, const berth_frame_view *view, int plane,
                           int count, const tile *columns, int64_t y, row_samples *samples) {
    const berth_frame_component *part = &job->components[plane];
    const berth_frame_axis *down = &view->y[plane > 0];
    if (part->sample_size == 2 && columns->windows == 2)
        sample_plane(part, down, plane, count, 2, true, columns, y, samples);
    else if (part->sample_size == 2)
        sample_plane(part, down, plane, count, MAX_WINDOWS, true, columns, y, samples);
    else if (columns->windows == 1)
        sample_plane(part, down, plane, count, 1, false, columns, y, samples);
    else if (columns->windows == 2)
        sample_plane(part, down, plane, count, 2, false, columns, y, samples);
    else
        sample_plane(part, down, plane, count, MAX_WINDOWS, false, columns, y, samples);
}

static void convert_row(const berth_frame_job *job, const berth_frame_view *view,
                        const tile *columns, int64_t y) {
    row_samples samples;
    if (job->packing == BERTH_PACKING_INTERLEAVED)
        sample_windows(job, view, 0, 3, columns, y, &samples);
    else
        for (int plane = 0; plane < (job->packing == BERTH_PACKING_PLANAR ? 3 : 1); plane++)
            sample_windows(job, view, plane, 1, columns, y, &samples);
    if (job->packing == BERTH_PACKING_SEMI_PLANAR)
        sample_windows(job, view, 1, 2, columns, y, &samples);
    KERNEL(frame_put_row)(job, view, &samples, columns->first, y, columns->count);
}

bool KERNEL(frame_bilinear)(const berth_frame_job *job, const berth_frame_view *view) {
    for (int k = 0; k < 3; k++)
        if (view->x[k > 0].radius > 1 || view->y[k > 0].radius > 1 ||
            job->components[k].row_size * job->components[k].sample_size < WINDOW)
            return false;
    _Alignas(CACHE_LINE) tile columns;
    memset(columns.offsets, 0, sizeof columns.offsets);
    for (columns.first = 0; columns.first < view->picture.width; columns.first += TILE) {
        columns.count = berth_min(TILE, view->picture.width - columns.first);
        find_taps(job, view, &columns);
        columns.windows = job->components[0].sample_size;
        while (!place_windows(job, &columns) && columns.windows < MAX_WINDOWS)
            columns.windows *= 2;
        for (int64_t y = 0; y < view->picture.height; y++)
            convert_row(job, view, &columns, y);
    }
    return true;
}

/* Any number of taps. For each row of the picture, a plane's rows are first blended sample by
 * sample, whatever those mean, and then each component is filtered along that line. */
#include "kernels/frame/pixels.h"

enum {
    /* Room for the taps of one vector of columns, at four samples a pixel and the largest shrink.
     */
    LINE = (BERTH_WIDEST_VECTOR + 2) * BERTH_FRAME_MAX_SHRINK * 4,
    /* Of a line's samples at a time. */
    VECTORS = 4,
};

INLINE float weight_of(const berth_frame_axis *axis, double centre, int32_t tap) {
    return axis->radius - __builtin_fabsf((float)(tap - centre));
}

/* For one component and some columns of the picture. Offsets are in samples of the line. */
typedef struct column_taps {
    int32_t offsets[TILE]; /* of the first tap */
    float distances[TILE]; /* from the centre to the first tap */
    float counts[TILE];
    int32_t most;
} column_taps;

typedef struct tile {
    int64_t first, count;
    berth_frame_span spans[3]; /* of a row: the same for components that share a plane */
    column_taps taps[3];
} tile;

/* Whether the line holds what these columns read. */
static bool find_spans(const berth_frame_job *job, const berth_frame_view *view, tile *columns) {
    bool fits = true;
    for (int k = 0; k < 3; k++) {
        berth_frame_span *span = &columns->spans[k];
        *span = (berth_frame_span){INT32_MAX, 0};
        for (int other = 0; other < 3; other++) {
            if (plane_of(job->packing, k) != plane_of(job->packing, other))
                continue;
            const berth_frame_component *part = &job->components[other];
            const berth_frame_axis *across = &view->x[other > 0];
            int64_t first = berth_frame_taps(across, columns->first).first;
            int64_t last = berth_frame_taps(across, columns->first + columns->count - 1).last;
            span->first = (int32_t)berth_min(span->first, part->offset + first * part->stride);
            span->last = (int32_t)berth_max(span->last, part->offset + last * part->stride);
        }
        fits = fits && span->last - span->first < LINE;
    }
    return fits;
}

static void plan_tile(const berth_frame_job *job, const berth_frame_view *view, tile *columns) {
    columns->count = berth_min(TILE, view->picture.width - columns->first);
    while (!find_spans(job, view, columns))
        columns->count = (columns->count + 1) / 2;
    for (int k = 0; k < 3; k++) {
        const berth_frame_component *part = &job->components[k];
        column_taps *taps = &columns->taps[k];
        taps->most = 0;
        for (int64_t i = 0; i < berth_round_up(columns->count, LANES); i++) {
            int64_t x = columns->first + berth_min(i, columns->count - 1);
            berth_frame_span range = berth_frame_taps(&view->x[k > 0], x);
            int32_t offset = part->offset + range.first * part->stride - columns->spans[k].first;
            taps->offsets[i] = offset;
            taps->distances[i] = (float)(range.first - berth_frame_centre(&view->x[k > 0], x));
            taps->counts[i] = (float)(range.last - range.first + 1);
            taps->most = (int32_t)berth_max(taps->most, range.last - range.first + 1);
        }
    }
}

static void blend_rows(const berth_frame_component *part, const berth_frame_axis *down,
                       berth_frame_span span, int64_t y, float *line) {
    enum { ROWS = 32, STEP = VECTORS * LANES };
    berth_frame_span rows = berth_frame_taps(down, y);
    double centre = berth_frame_centre(down, y);
    float total = 0;
    for (int32_t row = rows.first; row <= rows.last; row++)
        total += weight_of(down, centre, row);
    int64_t count = span.last - span.first + 1;
    memset(line, 0, count * sizeof *line);
    for (int32_t top = rows.first; top <= rows.last; top += ROWS) {
        float weights[ROWS];
        int32_t height = (int32_t)berth_min(ROWS, rows.last - top + 1);
        for (int32_t row = 0; row < height; row++)
            weights[row] = weight_of(down, centre, top + row) / total;
        const uint8_t *from = part->plane + top * part->pitch + span.first * part->sample_size;
        int64_t x = 0;
        for (; part->sample_size == 1 && x + STEP <= count; x += STEP) {
            vec sums[VECTORS];
            memcpy(sums, line + x, sizeof sums);
            for (int32_t row = 0; row < height; row++) {
                UNROLL
                for (int v = 0; v < VECTORS; v++)
                    sums[v] =
                        fma_vec(to_float(widen_bytes(from + row * part->pitch + x + v * LANES)),
                                splat(weights[row]), sums[v]);
            }
            UNROLL
            for (int v = 0; v < VECTORS; v++)
                store(line + x + v * LANES, sums[v]);
        }
        for (int32_t row = 0; row < height; row++)
            for (int64_t rest = x; rest < count; rest++)
                line[rest] += weights[row] *
                              berth_frame_sample(from + row * part->pitch, rest, part->sample_size);
    }
}

static void filter_line(const berth_frame_component *part, float radius, const column_taps *taps,
                        int64_t count, const float *line, float *samples) {
    for (int64_t i = 0; i < count; i += LANES) {
        vec sum = splat(0);
        vec total = splat(0);
        vec distance = load(&taps->distances[i]);
        vec left = load(&taps->counts[i]);
        for (int32_t tap = 0; tap < taps->most; tap++, distance += 1, left -= 1) {
            vec weight = select_vec(left > 0, radius - abs_vec(distance), splat(0));
            vec value = {0};
            UNROLL
            for (int lane = 0; lane < LANES; lane++)
                value[lane] = line[taps->offsets[i + lane] + tap * part->stride];
            sum = fma_vec(value, weight, sum);
            total += weight;
        }
        store(samples + i, sum / total);
    }
}

void KERNEL(frame_filtered)(const berth_frame_job *job, const berth_frame_view *view) {
    /* A column with fewer taps than its neighbours reads on past its last, with a weight of 0. */
    float line[LINE + 4 * (2 * BERTH_FRAME_MAX_SHRINK + 2)] = {0};
    row_samples samples;
    tile columns;
    for (columns.first = 0; columns.first < view->picture.width; columns.first += columns.count) {
        plan_tile(job, view, &columns);
        for (int64_t y = 0; y < view->picture.height; y++) {
            for (int k = 0; k < 3; k++) {
                if (plane_of(job->packing, k) == k)
                    blend_rows(&job->components[k], &view->y[k > 0], columns.spans[k], y, line);
                filter_line(&job->components[k], view->x[k > 0].radius, &columns.taps[k],
                            columns.count, line, samples.of[k]);
            }
            KERNEL(frame_put_row)(job, view, &samples, columns.first, y, columns.count);
        }
    }
}

/* Windows over images that lie plane by plane. Vectors run along the rows, which suits layers with
 * too few channels to fill one. */
#include "kernels/cpu/shuffle.h"
#include "kernels/cpu/window.h"

#include <float.h>

enum { MOST_VECTORS = 4 };

typedef struct plane_tile {
    berth_window window;
    berth_feature_map image;
    berth_plane_filter filter;
    berth_epilogue epilogue;
    window_span y;
    int64_t origin;  /* of the first pixel's window */
    int64_t columns; /* left in the row */
    float *output;
    int64_t offset, plane_stride; /* in the output */
} plane_tile;

/* Padding reads as `fill`. Where the plane goes on past the row's end, a plain load is safe. */
INLINE vec load_padded(const plane_tile *t, const float *plane, int64_t row, int64_t x,
                       float fill) {
    const int64_t width = t->window.x.input;
    if (x >= 0 && x + LANES <= width)
        return load(plane + row + x);
    vec v = splat(fill);
    if (x <= -LANES || x >= width)
        return v;
    ivec inside = (lane_numbers() >= (int32_t)berth_max(-x, 0)) &
                  (lane_numbers() < (int32_t)berth_min(width - x, LANES));
    if (row + x >= 0 && row + x + LANES <= (t->window.y.input - 1) * t->image.y_stride + width)
        return select_vec(inside, load(plane + (row + x)), v);
    float lanes[LANES];
    for (int i = 0; i < LANES; i++)
        lanes[i] = inside[i] ? plane[row + x + i] : fill;
    return load(lanes);
}

INLINE vec load_taps(const plane_tile *t, const float *plane, int64_t row, int64_t x, int stride,
                     bool near_edge, float fill) {
    vec halves[2];
    UNROLL
    for (int i = 0; i < stride; i++)
        halves[i] = near_edge ? load_padded(t, plane, row, x + i * LANES, fill)
                              : load(plane + row + x + i * LANES);
    return stride == 1 ? halves[0] : shuffle(halves[0], halves[1], 2 * lane_numbers());
}

/* No outputs means the maximum. */
INLINE void walk_window(const plane_tile *t, int outputs, int vectors, int stride, bool near_edge,
                        vec *sums) {
    const berth_plane_filter *filter = &t->filter;
    for (int64_t c = 0; c < t->image.channels; c++)
        for (int64_t i = t->y.first; i < t->y.end; i++) {
            const float *plane = t->image.data + c * t->image.channel_stride;
            const float *weights =
                filter->weights + c * filter->channel_stride + i * filter->y_stride;
            int64_t row = (t->y.origin + i * t->window.y.dilation) * t->image.y_stride;
            for (int64_t j = 0, x = t->origin; j < t->window.x.taps;
                 j++, x += t->window.x.dilation) {
                vec taps[MOST_VECTORS];
                UNROLL
                for (int v = 0; v < vectors; v++) {
                    taps[v] = load_taps(t, plane, row, x + v * stride * LANES, stride, near_edge,
                                        outputs ? 0 : -FLT_MAX);
                    if (!outputs)
                        sums[v] = strict_max(taps[v], sums[v]);
                }
                UNROLL
                for (int k = 0; k < outputs * vectors; k++)
                    sums[k] = fma_vec(taps[k % vectors],
                                      splat(weights[j * filter->x_stride + k / vectors]), sums[k]);
            }
        }
}

INLINE void filter_row(const plane_tile *shared, int outputs, int stride) {
    plane_tile t = *shared;
    const int vectors = outputs > 2 ? MOST_VECTORS - 1 : MOST_VECTORS;
    const int planes = outputs ? outputs : 1;
    const int64_t reach = vectors * stride * LANES + (t.window.x.taps - 1) * t.window.x.dilation;
    for (; t.columns > 0; t.columns -= vectors * LANES, t.offset += vectors * LANES,
                          t.origin += vectors * stride * LANES) {
        vec sums[BERTH_MOST_PLANES * MOST_VECTORS];
        UNROLL
        for (int k = 0; k < planes * vectors; k++)
            sums[k] = splat(!outputs          ? -FLT_MAX
                            : t.epilogue.bias ? t.epilogue.bias[k / vectors]
                                              : 0);
        if (t.origin >= 0 && t.origin + reach <= t.window.x.input)
            walk_window(&t, outputs, vectors, stride, false, sums);
        else
            walk_window(&t, outputs, vectors, stride, true, sums);
        UNROLL
        for (int k = 0; k < planes * vectors; k++) {
            int64_t left = t.columns - k % vectors * LANES;
            int64_t offset = t.offset + k / vectors * t.plane_stride + k % vectors * LANES;
            if (left > 0 && t.epilogue.addend)
                sums[k] += load_some(t.epilogue.addend + offset, left);
            if (left > 0)
                store_some(t.output + offset, sums[k], left);
        }
    }
}

#define EACH_COUNT(X, stride) X(0, stride) X(1, stride) X(2, stride) X(3, stride) X(4, stride)
#define DEFINE_ROW(outputs, stride)                             \
    static void row_##outputs##_##stride(const plane_tile *t) { \
        filter_row(t, outputs, stride);                         \
    }
#define NAME_ROW(outputs, stride) row_##outputs##_##stride,
EACH_COUNT(DEFINE_ROW, 1)
EACH_COUNT(DEFINE_ROW, 2)

void KERNEL(filter_planes)(const berth_pixels *pixels, int64_t plane_stride,
                           const berth_plane_filter *filter, const berth_epilogue *epilogue) {
    static void (*const rows[2][BERTH_MOST_PLANES + 1])(const plane_tile *t) = {
        {EACH_COUNT(NAME_ROW, 1)}, {EACH_COUNT(NAME_ROW, 2)}};
    const berth_window *window = pixels->window;
    plane_tile t = {*window,
                    pixels->input,
                    *filter,
                    *epilogue,
                    .output = pixels->output,
                    .plane_stride = plane_stride};
    FOR_EACH_ROW(row, pixels, window->x.output) {
        t.y = span_of(&window->y, row.y);
        t.origin = row.x * window->x.stride - window->x.before;
        t.columns = row.count;
        t.offset = row.offset;
        rows[window->x.stride - 1][filter->outputs](&t);
    }
    KERNEL(activate)
    (epilogue->activation, pixels->output, filter->outputs, pixels->count, plane_stride);
}

/* Convolution of each channel with its own filter. Vectors run along the channels. */
#include "kernels/cpu/bytes.h"
#include "kernels/cpu/window.h"

/* Pixels in a register tile: with a row of up to seven weights, they fit in 16 registers. */
enum { WIDTH = 7, MOST_TAPS = 7 };

typedef struct depthwise_tile {
    berth_window window;
    berth_feature_map image;
    const float *weights;
    int64_t taps; /* of the whole window */
    berth_epilogue epilogue;
    window_span y;
    int64_t origin; /* of the first pixel's window */
    int64_t count;  /* of pixels */
    float *output;
    int64_t offset, output_stride;
    bool to_bytes;
    float inverse_scale, zero_point; /* of those */
} depthwise_tile;

/* How much of a tile may lie outside the row. */
typedef enum overhang {
    AT_ENDS,  /* of its inputs, no more than half a window at either end */
    ANYWHERE, /* any of its inputs and outputs */
} overhang;

/* Each input is loaded once and used for every tap that reaches it. */
INLINE void add_shared_inputs(const depthwise_tile *t, int taps, int stride, overhang outside,
                              int64_t offset, const float *weights, vec *sums) {
    const int reach = (WIDTH - 1) * stride + taps;
    vec row[MOST_TAPS];
    UNROLL
    for (int j = 0; j < taps; j++)
        row[j] = load(weights + j * LANES);
    UNROLL
    for (int i = 0; i < reach; i++, offset += t->image.x_stride) {
        if ((outside == ANYWHERE || i < taps / 2 || i >= reach - taps / 2) &&
            (uint64_t)(t->origin + i) >= (uint64_t)t->window.x.input)
            continue;
        vec x = load(t->image.data + offset);
        UNROLL
        for (int j = 0; j < taps; j++)
            if (i >= j && (i - j) % stride == 0 && (i - j) / stride < WIDTH)
                sums[(i - j) / stride] = fma_vec(x, row[j], sums[(i - j) / stride]);
    }
}

INLINE void add_any_inputs(const depthwise_tile *t, int64_t left, int64_t offset,
                           const float *weights, vec *sums) {
    const berth_window_axis *axis = &t->window.x;
    for (int64_t j = 0; j < axis->taps; j++) {
        vec weight = load(weights + j * LANES);
        UNROLL
        for (int i = 0; i < WIDTH; i++) {
            int64_t x = i * axis->stride + j * axis->dilation;
            if ((uint64_t)(t->origin + x) < (uint64_t)axis->input)
                sums[i] = fma_vec(load_some(t->image.data + (offset + x * t->image.x_stride), left),
                                  weight, sums[i]);
        }
    }
}

/* No taps means any window. */
INLINE void filter_vector(const depthwise_tile *t, int taps, int stride, overhang outside,
                          int64_t channel, int64_t left) {
    vec sums[WIDTH];
    vec bias = t->epilogue.bias ? load_some(t->epilogue.bias + channel, left) : splat(0);
    UNROLL
    for (int i = 0; i < WIDTH; i++)
        sums[i] = bias;
    for (int64_t i = t->y.first; i < t->y.end; i++) {
        int64_t offset = (t->y.origin + i * t->window.y.dilation) * t->image.y_stride +
                         t->origin * t->image.x_stride + channel;
        const float *weights =
            t->weights + channel * t->taps + i * (taps ? taps : t->window.x.taps) * LANES;
        if (taps)
            add_shared_inputs(t, taps, stride, outside, offset, weights, sums);
        else
            add_any_inputs(t, left, offset, weights, sums);
    }
    int64_t offset = t->offset + channel;
    if (t->epilogue.addend) {
        UNROLL
        for (int i = 0; i < WIDTH; i++)
            if (outside == AT_ENDS || i < t->count)
                sums[i] += load_some(t->epilogue.addend + offset + i * t->output_stride, left);
    }
    activate_now(sums, WIDTH, &t->epilogue.activation);
    if (t->to_bytes) {
        UNROLL
        for (int i = 0; i < WIDTH; i++)
            if (outside == AT_ENDS || i < t->count)
                store_bytes((uint8_t *)t->output + offset + i * t->output_stride,
                            round_to_bytes(sums[i] * t->inverse_scale, t->zero_point, 0), left);
        return;
    }
    UNROLL
    for (int i = 0; i < WIDTH; i++)
        if (outside == AT_ENDS || i < t->count)
            store_some(t->output + offset + i * t->output_stride, sums[i], left);
}

INLINE void filter_whole_vectors(const depthwise_tile *shared, int taps, int stride) {
    const depthwise_tile t = *shared;
    int64_t reach = (WIDTH - 1) * stride + taps;
    if (t.count == WIDTH && t.origin >= -(taps / 2) &&
        t.origin + reach <= t.window.x.input + taps / 2)
        for (int64_t c = 0; c + LANES <= t.image.channels; c += LANES)
            filter_vector(&t, taps, stride, AT_ENDS, c, LANES);
    else
        for (int64_t c = 0; c + LANES <= t.image.channels; c += LANES)
            filter_vector(&t, taps, stride, ANYWHERE, c, LANES);
}

#define EACH_WINDOW(X) X(1, 1) X(3, 1) X(3, 2) X(5, 1) X(5, 2) X(7, 1)
#define DEFINE_FILTER(taps, stride)                                 \
    static void filter_##taps##_##stride(const depthwise_tile *t) { \
        filter_whole_vectors(t, taps, stride);                      \
    }
EACH_WINDOW(DEFINE_FILTER)

typedef void filter_function(const depthwise_tile *t);

static filter_function *special_filter(const berth_window_axis *axis) {
#define MATCH_FILTER(count, step)                                               \
    if (axis->taps == (count) && axis->stride == (step) && axis->dilation == 1) \
        return filter_##count##_##step;
    EACH_WINDOW(MATCH_FILTER)
    return NULL;
}

void KERNEL(depthwise)(const berth_pixels *pixels, const float *weights,
                       const berth_epilogue *epilogue) {
    const berth_window *window = pixels->window;
    int64_t channels = pixels->input.channels;
    depthwise_tile t = {*window,
                        pixels->input,
                        weights,
                        window->y.taps * window->x.taps,
                        *epilogue,
                        .output = pixels->output,
                        .output_stride = pixels->output_stride};
    if (pixels->output_affine) {
        t.to_bytes = true;
        t.inverse_scale = 1 / pixels->output_affine->scale;
        t.zero_point = pixels->output_affine->zero_point;
    }
    filter_function *special = special_filter(&window->x);
    FOR_EACH_ROW(row, pixels, window->x.output) {
        t.y = span_of(&window->y, row.y);
        for (int64_t x = 0; x < row.count; x += WIDTH) {
            t.origin = (row.x + x) * window->x.stride - window->x.before;
            t.count = berth_min(row.count - x, WIDTH);
            t.offset = row.offset + x * t.output_stride;
            if (special)
                special(&t);
            for (int64_t c = special ? channels / LANES * LANES : 0; c < channels; c += LANES)
                filter_vector(&t, 0, 0, ANYWHERE, c, channels - c);
            if (activates_later(epilogue->activation))
                KERNEL(activate)
            (epilogue->activation, t.output + t.offset, t.count, channels, t.output_stride);
        }
    }
}

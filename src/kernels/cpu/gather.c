/* Gathers the columns of windows, whatever the image's layout. */
#include "kernels/cpu/shuffle.h"
#include "kernels/cpu/window.h"

/* Both may write up to a vector past the end. */
INLINE void copy_run(float *to, const float *from, int64_t length) {
    int64_t i = 0;
    for (; i + 2 * LANES <= length; i += 2 * LANES) {
        store(to + i, load(from + i));
        store(to + i + LANES, load(from + i + LANES));
    }
    for (; i < length; i += LANES)
        store(to + i, load_some(from + i, length - i));
}

INLINE void zero_run(float *to, int64_t length) {
    for (int64_t i = 0; i < length; i += LANES)
        store(to + i, splat(0));
}

typedef struct strip_source {
    berth_feature_map image;
    window_span y;
    int64_t taps, tap_stride;
    int64_t offset; /* of tap 0, which may be in the padding */
} strip_source;

INLINE void gather_strip(const strip_source *s, int64_t x, bool dense, float *out) {
    const int64_t channels = s->image.channels;
    int64_t offset = s->offset + x * s->image.x_stride;
    for (int64_t tap = 0; tap < s->taps; tap++, out += channels, offset += s->tap_stride)
        if (tap < s->y.first || tap >= s->y.end)
            zero_run(out, channels);
        else if (dense)
            copy_run(out, s->image.data + offset, channels);
        else
            for (int64_t c = 0; c < channels; c++)
                out[c] = s->image.data[offset + c * s->image.channel_stride];
}

/* For strips with no padding, whose pixels are all this many vectors long or have room to be. */
INLINE void copy_strips(const strip_source *s, int64_t vectors, int64_t x, int64_t step,
                        int64_t count, float *out) {
    const int64_t channels = s->image.channels;
    const int64_t tap_stride = s->tap_stride;
    const int64_t taps = s->taps;
    const int64_t stride = step * s->image.x_stride;
    const float *strip = s->image.data + s->offset + x * s->image.x_stride;
    for (int64_t i = 0; i < count; i++)
        for (int64_t tap = 0; tap < taps; tap++, out += channels)
            for (int64_t v = 0; v < vectors; v++)
                store(out + v * LANES, load(strip + i * stride + tap * tap_stride + v * LANES));
}

static void copy_inner_strips(const strip_source *s, int64_t x, int64_t step, int64_t count,
                              float *out) {
    int64_t vectors = berth_divide_up(s->image.channels, LANES);
    if (vectors == 1)
        copy_strips(s, 1, x, step, count, out);
    else if (vectors == 2)
        copy_strips(s, 2, x, step, count, out);
    else if (vectors == 4)
        copy_strips(s, 4, x, step, count, out);
    else
        copy_strips(s, vectors, x, step, count, out);
}

/* Neighbouring strips of an image in planes are the transpose of its rows. The last vector of each
 * strip spills into the next strip, so it goes first. */
static void transpose_strips(const strip_source *s, int64_t x, int64_t count, float *out) {
    const int64_t length = s->taps * s->image.channels;
    for (int64_t first = (length - 1) / LANES * LANES; first >= 0; first -= LANES) {
        const float *rows[LANES];
        int64_t tap = first / s->image.channels;
        for (int64_t i = 0, c = first % s->image.channels; i < LANES; i++) {
            bool inside = tap >= s->y.first && tap < s->y.end;
            rows[i] = inside ? s->image.data + (s->offset + tap * s->tap_stride +
                                                c * s->image.channel_stride + x)
                             : NULL;
            if (++c == s->image.channels) {
                c = 0;
                tap++;
            }
        }
        for (int64_t done = 0; done < count; done += LANES) {
            vec block[LANES];
            UNROLL
            for (int i = 0; i < LANES; i++)
                block[i] = rows[i] ? load_some(rows[i] + done, count - done) : splat(0);
            transpose_square(block);
            UNROLL
            for (int i = 0; i < LANES; i++)
                if (i < count - done)
                    store(out + (done + i) * length + first, block[i]);
        }
    }
}

void KERNEL(gather_strips)(const berth_window *window, const berth_feature_map *image, int64_t y,
                           int64_t x, int64_t step, int64_t count, float *out) {
    strip_source s = {*image, span_of(&window->y, y), window->y.taps,
                      window->y.dilation * image->y_stride, 0};
    s.offset = s.y.origin * image->y_stride;
    const int64_t length = s.taps * image->channels;
    const int64_t width = window->x.input;
    const bool inner =
        image->channel_stride == 1 && s.y.first == 0 && s.y.end == s.taps && image->x_stride > 0;
    /* A ragged pixel is read as whole vectors where the row goes on far enough behind it. */
    const int64_t inner_end = image->channels % LANES ? width - LANES : width;
    while (count > 0) {
        int64_t done = 1;
        if (x < 0 || x >= width) {
            zero_run(out, length);
        } else if (image->x_stride == 1 && step == 1) {
            done = berth_min(count, width - x);
            transpose_strips(&s, x, done, out);
        } else if (inner && x < inner_end) {
            done =
                x + (count - 1) * step < inner_end ? count : berth_divide_up(inner_end - x, step);
            copy_inner_strips(&s, x, step, done, out);
        } else if (image->channel_stride == 1) {
            gather_strip(&s, x, true, out);
        } else {
            gather_strip(&s, x, false, out);
        }
        x += done * step;
        out += done * length;
        count -= done;
    }
}

/* Colours, normalises and stores a picture's rows, and pads around them. */
#include "kernels/frame/interleave.h"
#include "kernels/frame/pixels.h"

berth_frame_kernel KERNEL(convert_frame);

INLINE int size_of(int32_t type) {
    return type == BERTH_F32 ? 4 : type == BERTH_F16 ? 2 : 1;
}

INLINE uvec encode(vec value, int size) {
    return size == 4 ? (uvec)value : size == 2 ? to_halves(value) : round_to_byte(value);
}

typedef struct channel {
    vec factors[3], constant, low, high;
} channel;

INLINE channel channel_of(const berth_frame_job *job, int c, bool mixes) {
    const float *color = job->color[c];
    return (channel){{splat(color[mixes ? 0 : c]), splat(color[1]), splat(color[2])},
                     splat(color[3]),
                     splat(job->low[c]),
                     splat(job->high[c])};
}

INLINE vec color(const channel *self, int c, bool mixes, const row_samples *samples, int64_t i) {
    vec value = self->constant;
    int terms = mixes ? 3 : 1;
    UNROLL
    for (int k = 0; k < terms; k++)
        value = fma_vec(load(samples->of[mixes ? k : c] + i), self->factors[k], value);
    return min_vec(self->high, max_vec(self->low, value));
}

INLINE void put_floats(const berth_frame_job *job, int c, bool mixes, const row_samples *samples,
                       int64_t count, float *to) {
    channel self = channel_of(job, c, mixes);
    size_t row_size = job->tensor.width * sizeof *to;
    int64_t i = 0;
#pragma GCC unroll 2
    for (; i + LANES <= count; i += LANES) {
        /* A batch outgrows the cache. This fetches the next row while that is being sampled. */
        __builtin_prefetch((const void *)((uintptr_t)(to + i) + row_size), 1);
        store(to + i, color(&self, c, mixes, samples, i));
    }
    if (i < count)
        store_first(to + i, color(&self, c, mixes, samples, i), (int)(count - i));
}

/* Pixels of `channels` channels side by side, from channel `first` on. */
INLINE void put_pixels(const berth_frame_job *job, int first, int channels, int size, bool mixes,
                       const row_samples *samples, int64_t count, uint8_t *to) {
    channel each[3];
    UNROLL
    for (int c = 0; c < channels; c++)
        each[c] = channel_of(job, first + c, mixes);
    uint8_t tail[TAIL_BYTES];
    int64_t pixel = (int64_t)channels * size;
    int64_t direct = pixels_before_tail(count, pixel);
    for (int64_t i = 0; i < count; i += LANES) {
        uvec values[3];
        UNROLL
        for (int c = 0; c < channels; c++)
            values[c] = encode(color(&each[c], first + c, mixes, samples, i), size);
        store_pixels(i < direct ? to + i * pixel : tail + (i - direct) * pixel, values, channels,
                     size);
    }
    memcpy(to + direct * pixel, tail, (count - direct) * pixel);
}

INLINE void put_row(const berth_frame_job *job, int size, bool mixes, const row_samples *samples,
                    int64_t count, uint8_t *to) {
    if (job->tensor.pixel_step > 1) {
        put_pixels(job, 0, 3, size, mixes, samples, count, to);
        return;
    }
    for (int c = 0; c < job->tensor.channels; c++, to += job->tensor.channel_step * size)
        if (size == sizeof(float))
            put_floats(job, c, mixes, samples, count, (float *)to);
        else
            put_pixels(job, c, 1, size, mixes, samples, count, to);
}

void KERNEL(frame_put_row)(const berth_frame_job *job, const berth_frame_view *view,
                           const row_samples *samples, int64_t x, int64_t y, int64_t count) {
    int size = size_of(job->tensor.type);
    int64_t pixel = (view->picture.y + y) * job->tensor.width + view->picture.x + x;
    uint8_t *to = (uint8_t *)job->tensor.data + (view - job->views) * job->tensor.size +
                  pixel * job->tensor.pixel_step * size;
    /* Only for float32 is it worth leaving out the factors that are 0. */
    if (size == 4 && !job->mixes)
        put_row(job, 4, false, samples, count, to);
    else if (size == 4)
        put_row(job, 4, true, samples, count, to);
    else if (size == 2)
        put_row(job, 2, true, samples, count, to);
    else
        put_row(job, 1, true, samples, count, to);
}

enum { PAD_PIXELS = 256 };

/* A run of padding for each plane of the tensor, to copy from. */
typedef struct padding {
    uint8_t of[3][PAD_PIXELS * 3 * sizeof(float)];
    size_t pixel_size;
} padding;

static void make_padding(const berth_frame_job *job, padding *runs) {
    size_t size = size_of(job->tensor.type);
    bool planar = job->tensor.pixel_step == 1;
    runs->pixel_size = job->tensor.pixel_step * size;
    for (int c = 0; c < job->tensor.channels; c++) {
        uint32_t bits = encode(splat(job->pad[c]), (int)size)[0];
        memcpy(planar ? runs->of[c] : runs->of[0] + c * size, &bits, size);
    }
    for (int plane = 0; plane < (planar ? job->tensor.channels : 1); plane++)
        for (size_t done = runs->pixel_size; done < PAD_PIXELS * runs->pixel_size; done *= 2)
            memcpy(runs->of[plane] + done, runs->of[plane], done);
}

/* From one pixel up to another, counting through the rows. */
static void pad(const berth_frame_tensor *tensor, const padding *runs, uint8_t *picture,
                int64_t from, int64_t to) {
    for (int plane = 0; plane < (tensor->pixel_step == 1 ? tensor->channels : 1); plane++)
        for (int64_t pixel = from; pixel < to; pixel += PAD_PIXELS)
            memcpy(picture + (plane * tensor->channel_step + pixel) * runs->pixel_size,
                   runs->of[plane], berth_min(PAD_PIXELS, to - pixel) * runs->pixel_size);
}

void KERNEL(convert_frame)(const berth_frame_job *job) {
    const berth_frame_tensor *tensor = &job->tensor;
    padding runs;
    make_padding(job, &runs);
    for (size_t i = 0; i < job->view_count; i++) {
        const berth_frame_view *view = &job->views[i];
        uint8_t *picture = (uint8_t *)tensor->data + i * tensor->size;
        int64_t next = 0;
        for (int64_t y = 0; y < view->picture.height; y++) {
            int64_t row = (view->picture.y + y) * tensor->width + view->picture.x;
            if (row > next)
                pad(tensor, &runs, picture, next, row);
            next = row + view->picture.width;
        }
        pad(tensor, &runs, picture, next, (int64_t)tensor->width * tensor->height);
        if (!KERNEL(frame_bilinear)(job, view))
            KERNEL(frame_filtered)(job, view);
    }
}

/* A checked request to turn a frame into a tensor, in terms that need no knowledge of formats.
 *
 * Each of the three components is resampled to the picture's size, at its own resolution. `color`
 * then takes them to the tensor's channels, which are clamped, and rounded to its type. */
#ifndef BERTH_CORE_FRAME_JOB_H
#define BERTH_CORE_FRAME_JOB_H

#include "base/compute.h"

#include <berth/frame.h>

/* Output i is the mean of the samples s from `first` to `last`, weighted by
 * max(0, radius - |s - (start + i * step)|). Those weights are never all 0. */
typedef struct berth_frame_axis {
    double start, step;
    float radius; /* 1, or `step` where that is more and the filter is antialiased */
    int32_t first, last;
} berth_frame_axis;

static inline double berth_frame_centre(const berth_frame_axis *axis, int64_t i) {
    return axis->start + (double)i * axis->step;
}

typedef struct berth_frame_span {
    int32_t first, last;
} berth_frame_span;

static inline berth_frame_span berth_frame_taps(const berth_frame_axis *axis, int64_t i) {
    double centre = berth_frame_centre(axis, i);
    int64_t first = centre < axis->radius ? 0 : (int64_t)(centre - axis->radius) + 1;
    berth_frame_span taps = {(int32_t)berth_min(berth_max(first, axis->first), axis->last),
                             (int32_t)berth_min((int64_t)(centre + axis->radius), axis->last)};
    return taps;
}

/* The two taps of an axis whose radius is 1, and the second one's weight. */
typedef struct berth_frame_pair {
    int32_t index[2];
    float fraction;
} berth_frame_pair;

static inline berth_frame_pair berth_frame_nearest_two(const berth_frame_axis *axis, int64_t i) {
    double at = berth_frame_centre(axis, i);
    at = at < axis->first ? axis->first : at > axis->last ? axis->last : at;
    int32_t low = (int32_t)at;
    berth_frame_pair pair = {{low, low + (low < axis->last)}, (float)(at - low)};
    return pair;
}

/* Sample (x, y) is number offset + x * stride of the row at plane + y * pitch. */
typedef struct berth_frame_component {
    uint8_t *plane;
    size_t pitch;
    int32_t row_size;    /* the samples of a row that may be read */
    int32_t sample_size; /* 1 or 2 bytes */
    int32_t offset, stride;
} berth_frame_component;

static inline float berth_frame_sample(const uint8_t *row, int64_t i, int32_t sample_size) {
    return (float)(sample_size == 1 ? row[i] : row[2 * i] | row[2 * i + 1] << 8);
}

/* Which components share a plane, and so its rows. A kernel may use this to load less. */
typedef enum berth_frame_packing {
    BERTH_PACKING_PLANAR,      /* none */
    BERTH_PACKING_SEMI_PLANAR, /* the second and the third */
    BERTH_PACKING_INTERLEAVED, /* all */
} berth_frame_packing;

/* Channel c of pixel (x, y) is element c * channel_step + (y * width + x) * pixel_step. */
typedef struct berth_frame_tensor {
    void *data;
    int32_t type, channels, width, height;
    size_t channel_step, pixel_step;
    size_t size; /* in bytes, of one picture */
} berth_frame_tensor;

/* One crop, which becomes one picture of the tensor. */
typedef struct berth_frame_view {
    berth_frame_axis x[2], y[2]; /* for the first component, and for the other two */
    berth_rectangle picture;     /* the pixels that show the frame, which may be none */
} berth_frame_view;

/* A job is a GPU kernel's argument, so it must stay under 4 KiB. */
enum { BERTH_FRAME_JOB_VIEWS = 16 };

typedef struct berth_frame_job {
    berth_frame_component components[3];
    berth_frame_packing packing;
    float color[3][4]; /* for each channel: a factor for each component, and a constant */
    bool mixes;        /* else channel c is made of component c alone */
    float low[3], high[3];
    float pad[3]; /* as it stands in the tensor, all round the picture */
    berth_frame_tensor tensor;
    berth_memory *frame_memory, *tensor_memory;
    size_t view_count;
    berth_frame_view views[BERTH_FRAME_JOB_VIEWS];
} berth_frame_job;

/* The CPU's variants, each of which does a whole job. */
typedef void berth_frame_kernel(const berth_frame_job *job);
berth_frame_kernel berth_convert_frame_portable, berth_convert_frame_neon, berth_convert_frame_avx2,
    berth_convert_frame_avx512;

#endif

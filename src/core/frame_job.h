/* A checked request to turn a frame into a tensor, in terms that need no knowledge of formats.
 *
 * Each of the three components is resampled to the picture's size, at its own resolution. `color`
 * then takes them to channels, which are clamped to [0, 255], scaled and biased. */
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

/* Sample (x, y) is number offset + x * stride of the row at plane + y * pitch. */
typedef struct berth_frame_component {
    const uint8_t *plane;
    size_t pitch;
    int32_t row_size;    /* the samples of a row that may be read */
    int32_t sample_size; /* 1 or 2 bytes */
    int32_t offset, stride;
    berth_frame_axis x, y;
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

typedef struct berth_frame_job {
    berth_frame_component components[3];
    berth_frame_packing packing;
    int32_t channels;  /* 3 or 1 */
    float color[3][4]; /* for each channel: a factor for each component, and a constant */
    float scale[3], bias[3];
    float pad[3]; /* as it stands in the tensor, all round the picture */

    /* Channel c of pixel (x, y) is tensor[c * channel_step + (y * width + x) * pixel_step]. */
    float *tensor;
    int32_t width, height;
    size_t channel_step, pixel_step;
    berth_rectangle picture;
    berth_memory *frame_memory, *tensor_memory;
} berth_frame_job;

/* The CPU's variants, each of which does a whole job. */
typedef void berth_frame_kernel(const berth_frame_job *job);
berth_frame_kernel berth_convert_frame_portable, berth_convert_frame_neon, berth_convert_frame_avx2,
    berth_convert_frame_avx512;

#endif

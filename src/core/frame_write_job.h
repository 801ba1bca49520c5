/* A checked request to write a tensor into a frame of 8-bit samples.
 *
 * Each element becomes a level, which is clamped to [0, 1], with 0 for NaN. The levels are
 * resampled to the region's size, and `color` takes them to components. */
#ifndef BERTH_CORE_FRAME_WRITE_JOB_H
#define BERTH_CORE_FRAME_WRITE_JOB_H

#include "core/frame_job.h"

/* Chroma sample i is made of three pixels, from 2 * i + first on, kept within the region. */
typedef struct berth_chroma_taps {
    int32_t first;
    float weights[3];
} berth_chroma_taps;

typedef struct berth_frame_write_job {
    berth_frame_tensor tensor;
    float scale[4], bias[4]; /* from a channel's element to its level */
    berth_rectangle region;  /* of the frame */
    berth_frame_axis x, y;   /* from the region to the tensor */
    /* The first `component_count` have a sample for each pixel. Several lie side by side. */
    berth_frame_component components[4];
    int32_t component_count;
    bool has_chroma;             /* in the second and third, at half the width and height */
    berth_chroma_taps chroma[2]; /* across and down */
    float color[4][5];           /* for each component: a factor for each channel, and a constant */
    berth_memory *frame_memory, *tensor_memory;
} berth_frame_write_job;

static inline uint32_t berth_frame_chroma_count(const berth_frame_write_job *job) {
    return (job->region.width + 1) / 2 * ((job->region.height + 1) / 2);
}

static inline uint8_t *berth_frame_byte(const berth_frame_component *part, size_t x, size_t y) {
    return part->plane + y * part->pitch + part->offset + x * part->stride;
}

/* The CPU's variants. */
typedef void berth_frame_write_kernel(const berth_frame_write_job *job);
berth_frame_write_kernel berth_write_frame_portable, berth_write_frame_neon, berth_write_frame_avx2,
    berth_write_frame_avx512;

#endif

/* From a plane to a tensor, in terms that a GPU's kernel can use too. */
#ifndef BERTH_CORE_CONVERSION_H
#define BERTH_CORE_CONVERSION_H

#include "base/compute.h"

#include <berth/image.h>

typedef enum berth_sample_type {
    BERTH_SAMPLE_U8,
    BERTH_SAMPLE_U16,
    BERTH_SAMPLE_F16,
    BERTH_SAMPLE_F32,
} berth_sample_type;

/* A checked request to turn a plane into a tensor. */
struct berth_conversion {
    berth_plane plane;
    berth_sample_type sample_type;
    uint32_t level, channels;
    uint32_t source_channel[4];
    float scale[4], bias[4];
    berth_tensor_layout layout;
    float *tensor;
    berth_memory *plane_memory, *tensor_memory;
};

static inline float berth_sample_read(berth_sample_type type, const void *row, size_t index) {
    switch (type) {
    case BERTH_SAMPLE_U8:
        return ((const uint8_t *)row)[index];
    case BERTH_SAMPLE_U16:
        return ((const uint16_t *)row)[index];
    case BERTH_SAMPLE_F16:
        return berth_half_to_float(((const uint16_t *)row)[index]);
    default:
        return ((const float *)row)[index];
    }
}

/* Channel c of the tensor, at pixel x of a row. */
static inline float berth_conversion_sample(const struct berth_conversion *job, const void *row,
                                            size_t x, size_t c) {
    size_t index = x * job->plane.channels + job->source_channel[c];
    return berth_sample_read(job->sample_type, row, index) * job->scale[c] + job->bias[c];
}

#endif

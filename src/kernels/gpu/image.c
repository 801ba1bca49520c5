/* Planes and camera frames to tensors: one thread for each pixel of the tensor. */
#include "core/conversion.h"
#include "core/frame_job.h"
#include "kernels/gpu/functions.h"

typedef struct berth_conversion berth_gpu_plane;
typedef berth_frame_job berth_gpu_frame;

KERNEL(convert_plane, plane) {
    const berth_plane *plane = &job.plane;
    uint32_t pixels = plane->width * plane->height;
    uint32_t slice = global_index() / pixels;
    uint32_t pixel = global_index() % pixels;
    if (slice >= plane->slices)
        return;
    const char *row = (const char *)plane->data + slice * plane->slice_pitch +
                      pixel / plane->width * plane->row_pitch;
    float *tensor = job.tensor + (size_t)slice * pixels * job.channels;
    UNROLL
    for (size_t c = 0; c < 4; c++)
        if (c < job.channels)
            tensor[job.layout == BERTH_NCHW ? c * pixels + pixel
                                            : (size_t)pixel * job.channels + c] =
                berth_conversion_sample(&job, row, pixel % plane->width, c);
}

INLINE float resample(const berth_frame_component *part, uint32_t x, uint32_t y) {
    berth_frame_span columns = berth_frame_taps(&part->x, x);
    berth_frame_span rows = berth_frame_taps(&part->y, y);
    float left = (float)(columns.first - berth_frame_centre(&part->x, x));
    float top = (float)(rows.first - berth_frame_centre(&part->y, y));
    float sum = 0;
    float total = 0;
    for (int32_t i = 0; i <= rows.last - rows.first; i++) {
        const uint8_t *line = part->plane + (rows.first + i) * part->pitch;
        float line_sum = 0;
        float line_total = 0;
        for (int32_t j = 0; j <= columns.last - columns.first; j++) {
            float weight = part->x.radius - __builtin_fabsf(left + (float)j);
            int32_t sample = part->offset + (columns.first + j) * part->stride;
            line_sum += weight * berth_frame_sample(line, sample, part->sample_size);
            line_total += weight;
        }
        float weight = part->y.radius - __builtin_fabsf(top + (float)i);
        sum += weight * line_sum;
        total += weight * line_total;
    }
    return sum / total;
}

KERNEL(convert_frame, frame) {
    if (global_index() >= (uint32_t)(job.width * job.height))
        return;
    uint32_t x = global_index() % job.width - job.picture.x;
    uint32_t y = global_index() / job.width - job.picture.y;
    bool inside = x < job.picture.width && y < job.picture.height;
    float components[3];
    UNROLL
    for (int k = 0; k < 3; k++)
        components[k] = inside ? resample(&job.components[k], x, y) : 0;
    UNROLL
    for (int c = 0; c < 3; c++) {
        const float *color = job.color[c];
        float value = color[3] + color[0] * components[0] + color[1] * components[1] +
                      color[2] * components[2];
        if (c < job.channels)
            job.tensor[c * job.channel_step + global_index() * job.pixel_step] =
                inside ? clamped(value, 0, 255) * job.scale[c] + job.bias[c] : job.pad[c];
    }
}

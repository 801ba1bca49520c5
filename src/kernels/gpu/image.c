/* Planes and camera frames to tensors, and back: one thread for each pixel that is written. */
#include "core/conversion.h"
#include "core/frame_write_job.h"
#include "kernels/gpu/functions.h"

typedef struct berth_conversion berth_gpu_plane;
typedef berth_frame_job berth_gpu_frame;
typedef berth_frame_write_job berth_gpu_frame_write;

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

INLINE float resample(const berth_frame_component *part, berth_frame_axis across,
                      berth_frame_axis down, uint32_t x, uint32_t y) {
    berth_frame_span columns = berth_frame_taps(&across, x);
    berth_frame_span rows = berth_frame_taps(&down, y);
    float left = (float)(columns.first - berth_frame_centre(&across, x));
    float top = (float)(rows.first - berth_frame_centre(&down, y));
    float sum = 0;
    float total = 0;
    for (int32_t i = 0; i <= rows.last - rows.first; i++) {
        const uint8_t *line = part->plane + (rows.first + i) * part->pitch;
        float line_sum = 0;
        float line_total = 0;
        for (int32_t j = 0; j <= columns.last - columns.first; j++) {
            float weight = across.radius - __builtin_fabsf(left + (float)j);
            int32_t sample = part->offset + (columns.first + j) * part->stride;
            line_sum += weight * berth_frame_sample(line, sample, part->sample_size);
            line_total += weight;
        }
        float weight = down.radius - __builtin_fabsf(top + (float)i);
        sum += weight * line_sum;
        total += weight * line_total;
    }
    return sum / total;
}

INLINE void store_element(void *picture, int32_t type, size_t index, float value) {
    if (type == BERTH_F32)
        ((float *)picture)[index] = value;
    else if (type == BERTH_F16)
        ((uint16_t *)picture)[index] = float_to_half(value);
    else
        ((uint8_t *)picture)[index] = (uint8_t)(int32_t)__builtin_rintf(value);
}

/* Each view has whole blocks of its own. */
KERNEL(convert_frame, frame) {
    const uint32_t threads = berth_gpu_threads_of_convert_frame;
    uint32_t pixels = job.tensor.width * job.tensor.height;
    uint32_t blocks = (pixels + threads - 1) / threads;
    uint32_t index = block_index() / blocks;
    uint32_t pixel = block_index() % blocks * threads + thread_index();
    if (pixel >= pixels)
        return;
    const berth_frame_view *view = &job.views[index];
    uint32_t x = pixel % job.tensor.width - view->picture.x;
    uint32_t y = pixel / job.tensor.width - view->picture.y;
    bool inside = x < view->picture.width && y < view->picture.height;
    float components[3];
    UNROLL
    for (int k = 0; k < 3; k++)
        components[k] =
            inside ? resample(&job.components[k], view->x[k > 0], view->y[k > 0], x, y) : 0;
    UNROLL
    for (int c = 0; c < 3; c++) {
        const float *color = job.color[c];
        float value = color[3] + color[0] * components[0] + color[1] * components[1] +
                      color[2] * components[2];
        if (c < job.tensor.channels)
            store_element((char *)job.tensor.data + index * job.tensor.size, job.tensor.type,
                          c * job.tensor.channel_step + pixel * job.tensor.pixel_step,
                          inside ? clamped(value, job.low[c], job.high[c]) : job.pad[c]);
    }
}

INLINE float load_element(const berth_frame_tensor *tensor, size_t index) {
    if (tensor->type == BERTH_F32)
        return ((const float *)tensor->data)[index];
    if (tensor->type == BERTH_F16)
        return berth_half_to_float(((const uint16_t *)tensor->data)[index]);
    if (tensor->type == BERTH_I8)
        return ((const int8_t *)tensor->data)[index];
    return ((const uint8_t *)tensor->data)[index];
}

/* Adds those of a pixel of the region, times a weight. */
INLINE void add_levels(const berth_frame_write_job *job, int32_t x, int32_t y, float weight,
                       float *levels) {
    berth_frame_pair across =
        berth_frame_nearest_two(&job->x, berth_min(berth_max(x, 0), job->region.width - 1));
    berth_frame_pair down =
        berth_frame_nearest_two(&job->y, berth_min(berth_max(y, 0), job->region.height - 1));
    UNROLL
    for (int tap = 0; tap < 4; tap++) {
        float share = weight * (tap % 2 ? across.fraction : 1 - across.fraction) *
                      (tap / 2 ? down.fraction : 1 - down.fraction);
        size_t pixel = (size_t)down.index[tap / 2] * job->tensor.width + across.index[tap % 2];
        UNROLL
        for (int c = 0; c < 4; c++) {
            if (share == 0 || c >= job->tensor.channels)
                continue;
            size_t index = c * job->tensor.channel_step + pixel * job->tensor.pixel_step;
            float level = load_element(&job->tensor, index) * job->scale[c] + job->bias[c];
            levels[c] += share * (level > 0 ? clamped(level, 0, 1) : 0);
        }
    }
}

INLINE void put_component(const berth_frame_write_job *job, int k, const float *levels, uint32_t x,
                          uint32_t y) {
    float value = job->color[k][4];
    UNROLL
    for (int c = 0; c < 4; c++)
        value += job->color[k][c] * levels[c];
    *berth_frame_byte(&job->components[k], x, y) =
        (uint8_t)(int32_t)__builtin_rintf(clamped(value, 0, 255));
}

/* One thread for each pixel, and after those one for each sample of chroma. */
KERNEL(write_frame, frame_write) {
    uint32_t pixels = job.region.width * job.region.height;
    float levels[4] = {0, 0, 0, 0};
    if (global_index() < pixels) {
        int32_t x = (int32_t)(global_index() % job.region.width);
        int32_t y = (int32_t)(global_index() / job.region.width);
        add_levels(&job, x, y, 1, levels);
        UNROLL
        for (int k = 0; k < 4; k++)
            if (k < job.component_count)
                put_component(&job, k, levels, job.region.x + x, job.region.y + y);
    } else if (job.has_chroma && global_index() - pixels < berth_frame_chroma_count(&job)) {
        uint32_t width = (job.region.width + 1) / 2;
        int32_t x = (int32_t)((global_index() - pixels) % width);
        int32_t y = (int32_t)((global_index() - pixels) / width);
        UNROLL
        for (int tap = 0; tap < 9; tap++)
            add_levels(&job, 2 * x + job.chroma[0].first + tap % 3,
                       2 * y + job.chroma[1].first + tap / 3,
                       job.chroma[0].weights[tap % 3] * job.chroma[1].weights[tap / 3], levels);
        put_component(&job, 1, levels, job.region.x / 2 + x, job.region.y / 2 + y);
        put_component(&job, 2, levels, job.region.x / 2 + x, job.region.y / 2 + y);
    }
}

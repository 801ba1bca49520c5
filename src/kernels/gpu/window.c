/* Windows that treat each channel alone: depthwise convolution, pooling and overlapping. */
#include "kernels/gpu/functions.h"

INLINE vec4 weigh_window(const berth_gpu_window *job, corner at, uint32_t channel, bool wide) {
    const berth_gpu_image *image = &job->image;
    const float *filter =
        (const float *)job->operands.inputs[1] + (int32_t)channel * job->filter_step;
    vec4 sum = vec4_of(0);
    UNROLL_BY(9)
    for (uint32_t tap = 0; tap < image->y.taps.value * image->x.taps.value; tap++) {
        corner reach = reach_of(image, tap, channel);
        vec4 x = vec4_of(0);
        if (is_inside(image, at, reach))
            x = load_tap(image, (const float *)job->operands.inputs[0], at, reach, channel, wide);
        sum += x * load_vec4(filter + (int32_t)tap * job->tap_step, job->filter_step,
                             image->channels - channel, wide);
    }
    return sum;
}

KERNEL(depthwise, window) {
    uint32_t pixel = global_index();
    if (pixel >= job.count)
        return;
    uint32_t channel = 4 * take(&pixel, job.pixel_threads);
    corner at = corner_of(&job.image, pixel);
    bool wide = job.image.wide && job.filter_step == 1 && is_aligned(job.operands.inputs[0]) &&
                is_aligned(job.operands.inputs[1]);
    vec4 sum =
        wide ? weigh_window(&job, at, channel, true) : weigh_window(&job, at, channel, false);
    finish_vec4(&job.operands, job.activation, (int32_t)(pixel * job.image.channels + channel),
                (int32_t)channel, job.image.channels - channel, sum);
}

/* With ceil_mode, a window may reach past the padding too. */
INLINE bool is_within_padding(const berth_gpu_axis *axis, uint32_t place) {
    return place + axis->before < axis->before + axis->input + axis->after;
}

KERNEL(pool, window) {
    const berth_gpu_image *image = &job.image;
    const float *data = (const float *)job.operands.inputs[0];
    uint32_t pixel = global_index();
    if (pixel >= job.count)
        return;
    uint32_t channel = 4 * take(&pixel, job.pixel_threads);
    corner at = corner_of(image, pixel);
    bool is_max = job.pooling == BERTH_POOL_MAX;
    vec4 result = vec4_of(is_max ? -__FLT_MAX__ : 0);
    uint32_t count = 0;
    UNROLL_BY(3)
    for (uint32_t tap = 0; tap < image->y.taps.value * image->x.taps.value; tap++) {
        corner reach = reach_of(image, tap, channel);
        if (!is_inside(image, at, reach)) {
            count += job.pooling == BERTH_POOL_MEAN_WITH_PADDING &&
                     is_within_padding(&image->y, at.y + reach.y) &&
                     is_within_padding(&image->x, at.x + reach.x);
            continue;
        }
        count++;
        vec4 x = load_tap(image, data, at, reach, channel, image->wide && is_aligned(data));
        UNROLL
        for (int i = 0; i < 4; i++)
            result[i] = is_max ? strict_max(result[i], x[i]) : result[i] + x[i];
    }
    if (!is_max && count > 0)
        result *= vec4_of(1 / (float)count);
    store_output(&job.operands, (int32_t)(pixel * image->channels + channel),
                 image->channels - channel, result);
}

/* The window whose tap falls on this place, or one past the last. */
INLINE uint32_t window_over(const berth_gpu_axis *axis, uint32_t place, uint32_t tap) {
    uint32_t origin = place + axis->before - tap * axis->dilation;
    return (int32_t)origin < 0 || origin % axis->stride ? axis->output.value
                                                        : origin / axis->stride;
}

KERNEL(overlap, overlap) {
    const berth_gpu_image *image = &job.image;
    uint32_t batch = global_index();
    if (batch >= job.count)
        return;
    uint32_t channel = take(&batch, job.group_channels);
    uint32_t group = take(&batch, job.groups);
    uint32_t x = take(&batch, job.width);
    uint32_t y = take(&batch, job.height);
    const float *taps = (const float *)job.operands.inputs[0] + batch * image->batch_step +
                        group * job.group_step + channel;
    const float *bias = (const float *)job.operands.inputs[2];
    float sum = bias ? bias[group * image->channels + channel] : 0;
    for (uint32_t i = 0; i < image->y.taps.value; i++) {
        uint32_t row = window_over(&image->y, y, i);
        for (uint32_t j = 0; j < image->x.taps.value && row < image->y.output.value; j++) {
            uint32_t column = window_over(&image->x, x, j);
            if (column < image->x.output.value)
                sum += taps[row * image->y.step + column * image->x.step +
                            (i * image->x.taps.value + j) * image->channels];
        }
    }
    store_scalar(&job.operands, (int32_t)global_index(), activate(job.activation, sum));
}

/* From a frame to a tensor. */
#include "core/frame.h"

#include "core/image.h"
#include "core/memory.h"
#include "core/stream.h"

#include <float.h>
#include <math.h>

/* A crop's columns or rows, and those of the picture that it becomes. */
typedef struct crop_side {
    int64_t start, length, outputs;
    int64_t frame_length;
} crop_side;

/* How many outputs have their middle before that edge of the frame. */
static int64_t outputs_before(crop_side side, int64_t edge) {
    int64_t pixels = berth_min(berth_max(edge - side.start, 0), side.length);
    return (2 * pixels * side.outputs + side.length - 1) / (2 * side.length);
}

/* For the outputs that lie in the frame. Each sample covers `pixels`, and stands at `site` among
 * them. */
static berth_frame_axis plan_axis(crop_side side, int64_t pixels, double site,
                                  berth_resize_filter filter) {
    double step = (double)side.length / (double)side.outputs / (double)pixels;
    double corner = ((double)side.start - 0.5 - site * (double)(pixels - 1)) / (double)pixels;
    return (berth_frame_axis){
        .start = corner + step * ((double)outputs_before(side, 0) + 0.5),
        .step = step,
        .radius = filter == BERTH_FILTER_ANTIALIASED && step > 1 ? (float)step : 1,
        .first = (int32_t)(berth_max(side.start, 0) / pixels),
        .last = (int32_t)((berth_min(side.start + side.length, side.frame_length) - 1) / pixels),
    };
}

static berth_status plan_view(const berth_frame *frame, const berth_frame_desc *desc,
                              berth_rectangle crop, berth_frame_view *view) {
    berth_frame_placement placement;
    BERTH_TRY(berth_frame_place_crop(desc, crop, &placement));
    berth_rectangle picture = placement.picture;
    if (desc->filter == BERTH_FILTER_ANTIALIASED &&
        crop.width > picture.width * BERTH_FRAME_MAX_SHRINK)
        return BERTH_FAIL(BERTH_UNSUPPORTED,
                          "from %u columns to %u is more than the antialiased filter's %d times",
                          crop.width, picture.width, BERTH_FRAME_MAX_SHRINK);
    crop_side across = {crop.x, crop.width, picture.width, frame->width};
    crop_side down = {crop.y, crop.height, picture.height, frame->height};
    int64_t left = outputs_before(across, 0);
    int64_t top = outputs_before(down, 0);
    int64_t width = outputs_before(across, frame->width) - left;
    int64_t height = outputs_before(down, frame->height) - top;
    *view = (berth_frame_view){0};
    if (width == 0 || height == 0)
        return BERTH_OK;
    view->picture = (berth_rectangle){(int32_t)(picture.x + left), (int32_t)(picture.y + top),
                                      (uint32_t)width, (uint32_t)height};
    for (int k = 0; k < 2; k++) {
        view->x[k] = plan_axis(across, k ? frame->subsampling[0] : 1, frame->site[0], desc->filter);
        view->y[k] = plan_axis(down, k ? frame->subsampling[1] : 1, frame->site[1], desc->filter);
    }
    return BERTH_OK;
}

static double saturate(double value, int32_t type) {
    double least = berth_frame_least(type);
    if (berth_element_is_float(type))
        return value;
    return value < least ? least : value > least + UINT8_MAX ? least + UINT8_MAX : value;
}

static berth_status plan_channel(const berth_frame *frame, const berth_frame_desc *desc, int c,
                                 berth_frame_job *job) {
    static const double gray[3] = BERTH_GRAY_SHARES;
    berth_frame_line line = berth_frame_normalization(desc, c);
    int32_t type = job->tensor.type;
    double black = line.intercept;
    double white = black + line.slope;
    double pad = black + line.slope * desc->pad[c];
    /* A colour's terms are a few times larger than their sum. */
    double largest = type == BERTH_F16 ? 65504 : FLT_MAX / 16;
    if (!(fabs(black) <= largest && fabs(white) <= largest && fabs(pad) <= largest))
        return BERTH_FAIL(BERTH_INVALID_ARGUMENT,
                          "mean %g, std %g and pad %g of channel %d give no finite value",
                          desc->mean[c], desc->std[c], desc->pad[c], c);
    const double(*rgb)[4] = frame->to_rgb;
    for (int k = 0; k < 4; k++) {
        double factor = desc->order == BERTH_ORDER_GRAY
                            ? gray[0] * rgb[0][k] + gray[1] * rgb[1][k] + gray[2] * rgb[2][k]
                            : rgb[job->mixes && desc->order == BERTH_ORDER_BGR ? 2 - c : c][k];
        job->color[c][k] = (float)(factor * line.slope + (k == 3 ? black : 0));
    }
    job->low[c] = (float)saturate(black < white ? black : white, type);
    job->high[c] = (float)saturate(black < white ? white : black, type);
    job->pad[c] = (float)saturate(pad, type);
    return BERTH_OK;
}

/* All but the views, of `count` pictures. */
static berth_status plan_job(const berth_image *image, const berth_frame_desc *desc, size_t count,
                             berth_memory *memory, size_t offset, berth_frame *frame,
                             berth_frame_job *job) {
    BERTH_REQUIRE(memory);
    if (desc->order > BERTH_ORDER_GRAY)
        return BERTH_FAIL(BERTH_UNSUPPORTED, "an order with alpha is only for the way back");
    BERTH_TRY(berth_frame_describe(image, desc, frame));
    *job = (berth_frame_job){
        .components = {frame->components[0], frame->components[1], frame->components[2]},
        .packing = frame->packing,
        .mixes = frame->is_yuv || desc->order == BERTH_ORDER_GRAY,
        .frame_memory = berth_image_memory(image),
        .tensor_memory = memory};
    if (!job->mixes && desc->order == BERTH_ORDER_BGR) {
        job->components[0] = frame->components[2];
        job->components[2] = frame->components[0];
    }
    BERTH_TRY(berth_frame_find_tensor(frame, desc, count, memory, offset, &job->tensor));
    BERTH_TRY(BERTH_IN_CONTEXT(berth_memory_check_writable(memory), "the tensor"));
    for (int c = 0; c < job->tensor.channels; c++)
        BERTH_TRY(plan_channel(frame, desc, c, job));
    return berth_device_check_same(job->frame_memory->device, memory->device,
                                   "the tensor's memory");
}

berth_status berth_frame_plan(const berth_image *image, const berth_frame_desc *desc,
                              berth_memory *memory, size_t offset, berth_frame_job *job) {
    berth_frame_desc whole;
    berth_frame frame;
    berth_rectangle crop;
    BERTH_TRY(berth_frame_desc_read(desc, &whole));
    BERTH_TRY(plan_job(image, &whole, 1, memory, offset, &frame, job));
    BERTH_TRY(berth_frame_find_crop(frame.width, frame.height, &whole, &crop));
    job->view_count = 1;
    return plan_view(&frame, &whole, crop, &job->views[0]);
}

static berth_status start(const berth_frame_job *job, berth_stream *stream) {
    const berth_device *device = job->tensor_memory->device;
    if (stream)
        BERTH_TRY(berth_device_check_same(device, stream->device, "the stream"));
    BERTH_TRY(device->backend->convert_frame(job, stream));
    berth_count_copy(job->view_count * job->tensor.size);
    return BERTH_OK;
}

berth_status berth_frame_to_tensor(const berth_image *image, const berth_frame_desc *desc,
                                   berth_memory *memory, size_t offset, berth_stream *stream) {
    berth_frame_job job;
    BERTH_TRY(berth_frame_plan(image, desc, memory, offset, &job));
    return start(&job, stream);
}

berth_status berth_frame_crops_to_tensor(const berth_image *image, const berth_frame_desc *desc,
                                         const berth_rectangle *crops, size_t count,
                                         berth_memory *memory, size_t offset,
                                         berth_stream *stream) {
    if (count > 0)
        BERTH_REQUIRE(crops);
    berth_frame_desc whole;
    berth_frame frame;
    berth_frame_job job;
    BERTH_TRY(berth_frame_desc_read(desc, &whole));
    BERTH_TRY(plan_job(image, &whole, count, memory, offset, &frame, &job));
    BERTH_TRY(berth_frame_find_crop(frame.width, frame.height, &whole, &(berth_rectangle){0}));
    /* Nothing is written unless all of them are good. */
    for (size_t i = 0; i < count; i++)
        BERTH_TRY(BERTH_IN_CONTEXT(plan_view(&frame, &whole, crops[i], job.views), "crop %zu", i));
    for (size_t i = 0; i < count; i++) {
        BERTH_TRY(plan_view(&frame, &whole, crops[i], &job.views[job.view_count++]));
        if (job.view_count < BERTH_FRAME_JOB_VIEWS && i + 1 < count)
            continue;
        BERTH_TRY(start(&job, stream));
        job.tensor.data = (char *)job.tensor.data + job.view_count * job.tensor.size;
        job.view_count = 0;
    }
    return BERTH_OK;
}

/* From a tensor back to a frame. */
#include "core/frame.h"
#include "core/image.h"
#include "core/memory.h"
#include "core/stream.h"

#include <float.h>
#include <math.h>

static berth_status check_frame(const berth_frame *frame, const berth_frame_desc *desc) {
    if (frame->planes[0].sample_size != 1 || (frame->is_yuv && frame->subsampling[1] != 2) ||
        !frame->planes[0].data)
        return BERTH_FAIL(BERTH_UNSUPPORTED, "a tensor is written to NV12, NV21, I420, RGB8, BGR8, "
                                             "RGBA8, BGRA8 or R8, in an image that is not tiled");
    if (desc->order > BERTH_ORDER_GRAY && frame->planes[0].channels != 4)
        return BERTH_FAIL(BERTH_INVALID_ARGUMENT, "the tensor has alpha, but the frame has none");
    return BERTH_OK;
}

/* The crop's columns or rows that lie in the frame, and where each is read in the picture. */
static berth_status plan_axis(const berth_frame *frame, const berth_frame_desc *desc,
                              berth_frame_placement placement, bool down,
                              berth_frame_write_job *job) {
    int64_t start = down ? placement.crop.y : placement.crop.x;
    int64_t length = down ? placement.crop.height : placement.crop.width;
    int32_t corner = down ? placement.picture.y : placement.picture.x;
    int32_t samples = (int32_t)(down ? placement.picture.height : placement.picture.width);
    int64_t edge = down ? frame->height : frame->width;
    int64_t first = berth_min(berth_max(start, 0), edge);
    int64_t end = berth_min(berth_max(start + length, 0), edge);
    if (frame->is_yuv && ((first < edge && first % 2) || (end < edge && end % 2)))
        return BERTH_FAIL(BERTH_INVALID_ARGUMENT,
                          "the crop's edges must be even, since pixels share their chroma");
    if (desc->filter == BERTH_FILTER_ANTIALIASED && samples > length)
        return BERTH_FAIL(BERTH_UNSUPPORTED, "a tensor is shrunk only with the bilinear filter");
    double step = (double)samples / (double)length;
    *(down ? &job->y : &job->x) =
        (berth_frame_axis){.start = corner - 0.5 + step * ((double)(first - start) + 0.5),
                           .step = step,
                           .radius = 1,
                           .first = corner,
                           .last = corner + samples - 1};
    *(down ? &job->region.y : &job->region.x) = (int32_t)first;
    *(down ? &job->region.height : &job->region.width) = (uint32_t)(end - first);
    /* A sample on a pixel takes in both neighbours, and one between two pixels only those. */
    double site = frame->site[down];
    job->chroma[down] = site == 0.5 ? (berth_chroma_taps){0, {0.5F, 0.5F, 0}}
                                    : (berth_chroma_taps){(int32_t)site - 1, {0.25F, 0.5F, 0.25F}};
    return BERTH_OK;
}

static berth_status plan_levels(const berth_frame_desc *desc, berth_frame_write_job *job) {
    for (int c = 0; c < job->tensor.channels; c++) {
        berth_frame_line line = berth_frame_normalization(desc, c);
        double scale = 1 / line.slope;
        double bias = -line.intercept * scale;
        if (!(scale != 0 && fabs(scale) <= FLT_MAX && fabs(bias) <= FLT_MAX))
            return BERTH_FAIL(BERTH_INVALID_ARGUMENT,
                              "the mean and std of channel %d give no finite value", c);
        job->scale[c] = (float)scale;
        job->bias[c] = (float)bias;
    }
    return BERTH_OK;
}

static void plan_components(const berth_frame *frame, berth_channel_order order,
                            berth_frame_write_job *job) {
    uint32_t channels = frame->planes[0].channels;
    berth_frame_component alpha = frame->components[0];
    alpha.offset = 3;
    job->has_chroma = frame->is_yuv;
    job->component_count = order == BERTH_ORDER_ALPHA ? 1 : (int32_t)channels;
    if (order == BERTH_ORDER_ALPHA) {
        job->components[0] = alpha;
        job->color[0][0] = UINT8_MAX;
        return;
    }
    for (int k = 0; k < (frame->is_yuv || channels > 1 ? 3 : 1); k++) {
        int place = frame->is_yuv ? k : frame->components[k].offset;
        job->components[place] = frame->components[k];
        for (int c = 0; c < 3; c++) {
            int channel = order == BERTH_ORDER_GRAY ? 0 : order == BERTH_ORDER_BGR ? 2 - c : c;
            job->color[place][channel] += (float)frame->from_rgb[k][c];
        }
        job->color[place][4] = (float)frame->from_rgb[k][3];
    }
    job->components[3] = alpha;
    job->color[3][order == BERTH_ORDER_RGBA ? 3 : 4] = UINT8_MAX;
}

berth_status berth_frame_plan_write(const berth_image *image, const berth_frame_desc *desc,
                                    berth_memory *memory, size_t offset,
                                    berth_frame_write_job *job) {
    BERTH_REQUIRE(memory);
    berth_frame_desc whole;
    berth_frame frame;
    berth_frame_placement placement;
    BERTH_TRY(berth_frame_desc_read(desc, &whole));
    BERTH_TRY(berth_frame_describe(image, &whole, &frame));
    BERTH_TRY(check_frame(&frame, &whole));
    BERTH_TRY(berth_frame_locate(frame.width, frame.height, &whole, &placement));
    *job =
        (berth_frame_write_job){.frame_memory = berth_image_memory(image), .tensor_memory = memory};
    BERTH_TRY(BERTH_IN_CONTEXT(berth_memory_check_writable(job->frame_memory), "the frame"));
    BERTH_TRY(berth_frame_find_tensor(&frame, &whole, 1, memory, offset, &job->tensor));
    BERTH_TRY(plan_axis(&frame, &whole, placement, false, job));
    BERTH_TRY(plan_axis(&frame, &whole, placement, true, job));
    BERTH_TRY(plan_levels(&whole, job));
    plan_components(&frame, whole.order, job);
    return berth_device_check_same(job->frame_memory->device, memory->device,
                                   "the tensor's memory");
}

berth_status berth_frame_from_tensor(berth_image *image, const berth_frame_desc *desc,
                                     berth_memory *memory, size_t offset, berth_stream *stream) {
    berth_frame_write_job job;
    BERTH_TRY(berth_frame_plan_write(image, desc, memory, offset, &job));
    if (stream)
        BERTH_TRY(berth_device_check_same(memory->device, stream->device, "the stream"));
    if (job.region.width == 0 || job.region.height == 0)
        return BERTH_OK;
    BERTH_TRY(memory->device->backend->write_frame(&job, stream));
    berth_count_copy((size_t)job.region.width * job.region.height * (size_t)job.component_count +
                     (job.has_chroma ? 2 * (size_t)berth_frame_chroma_count(&job) : 0));
    return BERTH_OK;
}

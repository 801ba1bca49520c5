#include "core/frame.h"

#include "core/image.h"
#include "core/memory.h"
#include "core/stream.h"

#include <math.h>
#include <string.h>

typedef struct frame_format {
    berth_format format;
    berth_frame_packing packing;
    /* Y, U and V, or R, G and B. The offset and the stride count samples. */
    struct {
        uint8_t plane, offset, stride;
    } components[3];
    uint8_t chroma_x, chroma_y; /* pixels to a sample of U or V; 0 for RGB */
} frame_format;

static const frame_format frame_formats[] = {
    {BERTH_FORMAT_NV12, BERTH_PACKING_SEMI_PLANAR, {{0, 0, 1}, {1, 0, 2}, {1, 1, 2}}, 2, 2},
    {BERTH_FORMAT_I420, BERTH_PACKING_PLANAR, {{0, 0, 1}, {1, 0, 1}, {2, 0, 1}}, 2, 2},
    {BERTH_FORMAT_YUYV, BERTH_PACKING_INTERLEAVED, {{0, 0, 2}, {0, 1, 4}, {0, 3, 4}}, 2, 1},
    {BERTH_FORMAT_RGB8, BERTH_PACKING_INTERLEAVED, {{0, 0, 3}, {0, 1, 3}, {0, 2, 3}}, 0, 0},
    {BERTH_FORMAT_BGR8, BERTH_PACKING_INTERLEAVED, {{0, 2, 3}, {0, 1, 3}, {0, 0, 3}}, 0, 0},
    {BERTH_FORMAT_RGBA8, BERTH_PACKING_INTERLEAVED, {{0, 0, 4}, {0, 1, 4}, {0, 2, 4}}, 0, 0},
    {BERTH_FORMAT_BGRA8, BERTH_PACKING_INTERLEAVED, {{0, 2, 4}, {0, 1, 4}, {0, 0, 4}}, 0, 0},
    {BERTH_FORMAT_R8, BERTH_PACKING_INTERLEAVED, {{0, 0, 1}, {0, 0, 1}, {0, 0, 1}}, 0, 0},
    {BERTH_FORMAT_RGBA16, BERTH_PACKING_INTERLEAVED, {{0, 0, 4}, {0, 1, 4}, {0, 2, 4}}, 0, 0},
    {BERTH_FORMAT_R16, BERTH_PACKING_INTERLEAVED, {{0, 0, 1}, {0, 0, 1}, {0, 0, 1}}, 0, 0},
};

/* Where a chroma sample stands: from 0, on the first pixel that it covers, to 1, on the last. */
static const struct {
    double x, y;
} sitings[] = {
    [BERTH_SITING_LEFT] = {0, 0.5},      [BERTH_SITING_CENTER] = {0.5, 0.5},
    [BERTH_SITING_TOP_LEFT] = {0, 0},    [BERTH_SITING_TOP] = {0.5, 0},
    [BERTH_SITING_BOTTOM_LEFT] = {0, 1}, [BERTH_SITING_BOTTOM] = {0.5, 1},
};

/* The shares of red, green and blue in luma. */
static const double bt601[3] = {0.299, 0.587, 0.114};
static const double bt709[3] = {0.2126, 0.7152, 0.0722};

static berth_status check_size(const char *what, uint32_t width, uint32_t height) {
    if (width < 1 || height < 1 || width > BERTH_FRAME_MAX_SIDE || height > BERTH_FRAME_MAX_SIDE)
        return BERTH_FAIL(BERTH_INVALID_ARGUMENT,
                          "the %s is %ux%u, but each side must be from 1 to %d", what, width,
                          height, BERTH_FRAME_MAX_SIDE);
    return BERTH_OK;
}

static berth_status check_choices(const berth_frame_desc *desc) {
    const struct {
        const char *name;
        unsigned value, last;
    } choices[] = {
        {"matrix", desc->matrix, BERTH_MATRIX_BT709},
        {"range", desc->range, BERTH_RANGE_FULL},
        {"filter", desc->filter, BERTH_FILTER_ANTIALIASED},
        {"fit", desc->fit, BERTH_FIT_LETTERBOX},
        {"order", desc->order, BERTH_ORDER_GRAY},
        {"layout", desc->layout, BERTH_NHWC},
        {"siting", desc->siting, BERTH_SITING_BOTTOM},
        {"reserved", desc->reserved, 0},
    };
    for (size_t i = 0; i < BERTH_COUNT_OF(choices); i++)
        if (choices[i].value > choices[i].last)
            return BERTH_FAIL(BERTH_INVALID_ARGUMENT, "%s %u is unknown", choices[i].name,
                              choices[i].value);
    return BERTH_OK;
}

berth_status berth_frame_desc_read(const berth_frame_desc *given, berth_frame_desc *desc) {
    size_t first_size = offsetof(berth_frame_desc, siting);
    size_t known = given && given->struct_size == first_size ? first_size : sizeof *desc;
    BERTH_TRY(berth_desc_check(given, known));
    *desc = (berth_frame_desc){0};
    memcpy(desc, given, known); /* NOLINT(clang-analyzer-core.NonNullParamChecker): just checked */
    return check_choices(desc);
}

/* side * to / from, to the nearest pixel. */
static uint32_t scale_side(uint64_t side, uint64_t to, uint64_t from) {
    uint32_t scaled = (uint32_t)((2 * side * to + from) / (2 * from));
    return scaled ? scaled : 1;
}

static berth_status place(uint32_t width, uint32_t height, const berth_frame_desc *desc,
                          berth_rectangle *crop, berth_rectangle *picture) {
    BERTH_TRY(check_size("frame", width, height));
    BERTH_TRY(check_size("tensor", desc->width, desc->height));
    *crop = desc->crop;
    if (!(crop->x | crop->y | crop->width | crop->height))
        *crop = (berth_rectangle){0, 0, width, height};
    if (crop->width == 0 || crop->height == 0 || (uint64_t)crop->x + crop->width > width ||
        (uint64_t)crop->y + crop->height > height)
        return BERTH_FAIL(BERTH_INVALID_ARGUMENT,
                          "the crop of %ux%u at %u,%u is empty, or leaves the frame of %ux%u",
                          crop->width, crop->height, crop->x, crop->y, width, height);
    *picture = (berth_rectangle){0, 0, desc->width, desc->height};
    if (desc->fit == BERTH_FIT_STRETCH)
        return BERTH_OK;
    if (crop->width * desc->height > crop->height * desc->width)
        picture->height = scale_side(crop->height, desc->width, crop->width);
    else
        picture->width = scale_side(crop->width, desc->height, crop->height);
    picture->x = (desc->width - picture->width) / 2;
    picture->y = (desc->height - picture->height) / 2;
    return BERTH_OK;
}

berth_status berth_frame_place(uint32_t frame_width, uint32_t frame_height,
                               const berth_frame_desc *desc, berth_rectangle *picture) {
    BERTH_REQUIRE(picture);
    berth_frame_desc whole;
    BERTH_TRY(berth_frame_desc_read(desc, &whole));
    return place(frame_width, frame_height, &whole, &(berth_rectangle){0}, picture);
}

/* Each sample covers `pixels`, and stands at `site` among them. */
static berth_frame_axis plan_axis(uint32_t start, uint32_t length, uint32_t outputs,
                                  uint32_t pixels, double site, berth_resize_filter filter) {
    double step = (double)length / outputs / pixels;
    return (berth_frame_axis){
        .start = (start - 0.5 - site * (pixels - 1)) / pixels + step / 2,
        .step = step,
        .radius = filter == BERTH_FILTER_ANTIALIASED && step > 1 ? (float)step : 1,
        .first = (int32_t)(start / pixels),
        .last = (int32_t)((start + length - 1) / pixels),
    };
}

/* Rows of factors for the components, and a constant, that give R, G and B from 0 to 255. */
static void find_rgb(const berth_frame_desc *desc, const berth_plane *luma, double rgb[3][4]) {
    bool high_definition = luma->width >= 1280 || luma->height > 576;
    bool is_709 = desc->matrix ? desc->matrix == BERTH_MATRIX_BT709 : high_definition;
    const double *share = is_709 ? bt709 : bt601;
    bool full = desc->range == BERTH_RANGE_FULL;
    double y = full ? 1 : 255.0 / 219;
    double v_to_red = 2 * (1 - share[0]) * (full ? 1 : 255.0 / 224);
    double u_to_blue = 2 * (1 - share[2]) * (full ? 1 : 255.0 / 224);
    const double u[3] = {0, -u_to_blue * share[2] / share[1], u_to_blue};
    const double v[3] = {v_to_red, -v_to_red * share[0] / share[1], 0};
    for (int c = 0; c < 3; c++) {
        rgb[c][0] = y;
        rgb[c][1] = u[c];
        rgb[c][2] = v[c];
        rgb[c][3] = (full ? 0 : -16 * y) - 128 * (u[c] + v[c]);
    }
}

static berth_status plan_channels(const berth_frame_desc *desc, double rgb[3][4],
                                  berth_frame_job *job) {
    bool divided = desc->std[0] != 0 || desc->std[1] != 0 || desc->std[2] != 0;
    for (int c = 0; c < job->channels; c++) {
        for (int k = 0; k < 4; k++) {
            double gray = bt601[0] * rgb[0][k] + bt601[1] * rgb[1][k] + bt601[2] * rgb[2][k];
            double color = rgb[desc->order == BERTH_ORDER_BGR ? 2 - c : c][k];
            job->color[c][k] = (float)(desc->order == BERTH_ORDER_GRAY ? gray : color);
        }
        float std = divided ? desc->std[c] : 1;
        job->scale[c] = 1 / (255 * std);
        job->bias[c] = -desc->mean[c] / std;
        job->pad[c] = (desc->pad[c] - desc->mean[c]) / std;
        if (!isfinite(std + job->scale[c] + job->bias[c] + job->pad[c]))
            return BERTH_FAIL(BERTH_INVALID_ARGUMENT,
                              "mean %g, std %g and pad %g of channel %d give no finite value",
                              desc->mean[c], desc->std[c], desc->pad[c], c);
    }
    return BERTH_OK;
}

static berth_status plan_frame(const berth_image *image, const berth_frame_desc *desc,
                               berth_frame_job *job) {
    const frame_format *format = NULL;
    for (size_t i = 0; i < BERTH_COUNT_OF(frame_formats); i++)
        if (frame_formats[i].format == berth_image_format(image))
            format = &frame_formats[i];
    berth_plane luma = {.struct_size = sizeof luma};
    BERTH_TRY(berth_image_plane(image, 0, 0, &luma));
    if (!format || luma.slices != 1)
        return BERTH_FAIL(BERTH_UNSUPPORTED, "a frame is a two-dimensional image in NV12, I420, "
                                             "YUYV, RGB8, BGR8, RGBA8, BGRA8, RGBA16, R8 or R16");
    berth_rectangle crop;
    BERTH_TRY(place(luma.width, luma.height, desc, &crop, &job->picture));
    if (desc->filter == BERTH_FILTER_ANTIALIASED &&
        crop.width > job->picture.width * BERTH_FRAME_MAX_SHRINK)
        return BERTH_FAIL(BERTH_UNSUPPORTED,
                          "from %u columns to %u is more than the antialiased filter's %d times",
                          crop.width, job->picture.width, BERTH_FRAME_MAX_SHRINK);
    job->packing = format->packing;
    for (int k = 0; k < 3; k++) {
        berth_plane plane = {.struct_size = sizeof plane};
        BERTH_TRY(berth_image_plane(image, 0, format->components[k].plane, &plane));
        bool chroma = k > 0 && format->chroma_x;
        job->components[k] = (berth_frame_component){
            .plane = plane.data,
            .pitch = plane.row_pitch,
            .row_size = (int32_t)(plane.width * plane.channels),
            .sample_size = (int32_t)plane.sample_size,
            .offset = format->components[k].offset,
            .stride = format->components[k].stride,
            .x = plan_axis(crop.x, crop.width, job->picture.width, chroma ? format->chroma_x : 1,
                           sitings[desc->siting].x, desc->filter),
            .y = plan_axis(crop.y, crop.height, job->picture.height, chroma ? format->chroma_y : 1,
                           sitings[desc->siting].y, desc->filter),
        };
    }
    double unit = luma.sample_size == 1 ? 1 : 255.0 / UINT16_MAX;
    double rgb[3][4] = {{unit, 0, 0, 0}, {0, unit, 0, 0}, {0, 0, unit, 0}};
    if (format->chroma_x)
        find_rgb(desc, &luma, rgb);
    job->channels = desc->order == BERTH_ORDER_GRAY ? 1 : 3;
    return plan_channels(desc, rgb, job);
}

berth_status berth_frame_plan(const berth_image *image, const berth_frame_desc *desc,
                              berth_memory *memory, size_t offset, berth_frame_job *job) {
    BERTH_REQUIRE(image);
    berth_frame_desc whole;
    BERTH_TRY(berth_frame_desc_read(desc, &whole));
    *job = (berth_frame_job){.frame_memory = berth_image_memory(image), .tensor_memory = memory};
    BERTH_TRY(plan_frame(image, &whole, job));
    job->width = (int32_t)desc->width;
    job->height = (int32_t)desc->height;
    job->channel_step = desc->layout == BERTH_NCHW ? (size_t)desc->width * desc->height : 1;
    job->pixel_step = desc->layout == BERTH_NCHW ? 1 : (size_t)job->channels;
    berth_plane plane = {.struct_size = sizeof plane};
    for (uint32_t i = 0; berth_image_plane(image, 0, i, &plane) == BERTH_OK; i++)
        BERTH_TRY(
            BERTH_IN_CONTEXT(berth_image_place_tensor(&plane, memory, offset,
                                                      berth_frame_tensor_size(desc), &job->tensor),
                             "the tensor"));
    return berth_device_check_same(job->frame_memory->device, memory->device,
                                   "the tensor's memory");
}

berth_status berth_frame_to_tensor(const berth_image *image, const berth_frame_desc *desc,
                                   berth_memory *memory, size_t offset, berth_stream *stream) {
    BERTH_REQUIRE(memory);
    berth_frame_job job;
    BERTH_TRY(berth_frame_plan(image, desc, memory, offset, &job));
    const berth_device *device = memory->device;
    if (stream)
        BERTH_TRY(berth_device_check_same(device, stream->device, "the stream"));
    BERTH_TRY(device->backend->convert_frame(&job, stream));
    berth_count_copy(berth_frame_tensor_size(desc));
    return BERTH_OK;
}

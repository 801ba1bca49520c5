#include "core/frame_format.h"

#include "core/image.h"

typedef struct frame_format {
    berth_format format;
    berth_frame_packing packing;
    /* The offset and the stride count samples. */
    struct {
        uint8_t plane, offset, stride;
    } components[3];
    uint8_t chroma_x, chroma_y; /* pixels to a sample of U or V; 1 for RGB */
} frame_format;

static const frame_format frame_formats[] = {
    {BERTH_FORMAT_NV12, BERTH_PACKING_SEMI_PLANAR, {{0, 0, 1}, {1, 0, 2}, {1, 1, 2}}, 2, 2},
    {BERTH_FORMAT_NV21, BERTH_PACKING_SEMI_PLANAR, {{0, 0, 1}, {1, 1, 2}, {1, 0, 2}}, 2, 2},
    {BERTH_FORMAT_P010, BERTH_PACKING_SEMI_PLANAR, {{0, 0, 1}, {1, 0, 2}, {1, 1, 2}}, 2, 2},
    {BERTH_FORMAT_I420, BERTH_PACKING_PLANAR, {{0, 0, 1}, {1, 0, 1}, {2, 0, 1}}, 2, 2},
    {BERTH_FORMAT_I010, BERTH_PACKING_PLANAR, {{0, 0, 1}, {1, 0, 1}, {2, 0, 1}}, 2, 2},
    {BERTH_FORMAT_I422, BERTH_PACKING_PLANAR, {{0, 0, 1}, {1, 0, 1}, {2, 0, 1}}, 2, 1},
    {BERTH_FORMAT_I444, BERTH_PACKING_PLANAR, {{0, 0, 1}, {1, 0, 1}, {2, 0, 1}}, 1, 1},
    {BERTH_FORMAT_YUYV, BERTH_PACKING_INTERLEAVED, {{0, 0, 2}, {0, 1, 4}, {0, 3, 4}}, 2, 1},
    {BERTH_FORMAT_UYVY, BERTH_PACKING_INTERLEAVED, {{0, 1, 2}, {0, 0, 4}, {0, 2, 4}}, 2, 1},
    {BERTH_FORMAT_RGB8, BERTH_PACKING_INTERLEAVED, {{0, 0, 3}, {0, 1, 3}, {0, 2, 3}}, 1, 1},
    {BERTH_FORMAT_BGR8, BERTH_PACKING_INTERLEAVED, {{0, 2, 3}, {0, 1, 3}, {0, 0, 3}}, 1, 1},
    {BERTH_FORMAT_RGBA8, BERTH_PACKING_INTERLEAVED, {{0, 0, 4}, {0, 1, 4}, {0, 2, 4}}, 1, 1},
    {BERTH_FORMAT_BGRA8, BERTH_PACKING_INTERLEAVED, {{0, 2, 4}, {0, 1, 4}, {0, 0, 4}}, 1, 1},
    {BERTH_FORMAT_R8, BERTH_PACKING_INTERLEAVED, {{0, 0, 1}, {0, 0, 1}, {0, 0, 1}}, 1, 1},
    {BERTH_FORMAT_RGBA16, BERTH_PACKING_INTERLEAVED, {{0, 0, 4}, {0, 1, 4}, {0, 2, 4}}, 1, 1},
    {BERTH_FORMAT_R16, BERTH_PACKING_INTERLEAVED, {{0, 0, 1}, {0, 0, 1}, {0, 0, 1}}, 1, 1},
};

static const struct {
    double x, y;
} sitings[] = {
    [BERTH_SITING_LEFT] = {0, 0.5},      [BERTH_SITING_CENTER] = {0.5, 0.5},
    [BERTH_SITING_TOP_LEFT] = {0, 0},    [BERTH_SITING_TOP] = {0.5, 0},
    [BERTH_SITING_BOTTOM_LEFT] = {0, 1}, [BERTH_SITING_BOTTOM] = {0.5, 1},
};

/* Of red, green and blue in luma. */
static const double luma_shares[][3] = {
    [BERTH_MATRIX_BT601] = BERTH_GRAY_SHARES,
    [BERTH_MATRIX_BT709] = {0.2126, 0.7152, 0.0722},
    [BERTH_MATRIX_BT2020] = {0.2627, 0.678, 0.0593},
};

static void describe_yuv(const berth_frame_desc *desc, berth_frame *frame) {
    bool high_definition = frame->width >= 1280 || frame->height > 576;
    berth_color_matrix by_size = high_definition ? BERTH_MATRIX_BT709 : BERTH_MATRIX_BT601;
    const double *share = luma_shares[desc->matrix ? desc->matrix : by_size];
    /* P010 has its ten bits at the top of sixteen. */
    int shift = frame->format == BERTH_FORMAT_P010 ? 6 : 0;
    bool deep = frame->planes[0].sample_size == 2;
    double level = deep ? 4 << shift : 1; /* one step of an 8-bit sample */
    double largest = deep ? 1023 << shift : 255;
    bool full = desc->range == BERTH_RANGE_FULL;
    double black = full ? 0 : 16 * level;
    double luma_span = full ? largest : 219 * level;
    double chroma_span = full ? largest : 224 * level;

    /* U is blue less luma, and V is red less luma, each scaled to its span. */
    double u_to_blue = 2 * (1 - share[2]) / chroma_span;
    double v_to_red = 2 * (1 - share[0]) / chroma_span;
    const double u[3] = {0, -u_to_blue * share[2] / share[1], u_to_blue};
    const double v[3] = {v_to_red, -v_to_red * share[0] / share[1], 0};
    for (int c = 0; c < 3; c++) {
        frame->to_rgb[c][0] = 1 / luma_span;
        frame->to_rgb[c][1] = u[c];
        frame->to_rgb[c][2] = v[c];
        frame->to_rgb[c][3] = -black / luma_span - 128 * level * (u[c] + v[c]);
        frame->from_rgb[0][c] = share[c] * luma_span;
        frame->from_rgb[1][c] = ((c == 2) - share[c]) / u_to_blue;
        frame->from_rgb[2][c] = ((c == 0) - share[c]) / v_to_red;
        frame->from_rgb[c][3] = c == 0 ? black : 128 * level;
    }
}

static void describe_rgb(berth_frame *frame) {
    static const double gray[3] = BERTH_GRAY_SHARES;
    double white = frame->planes[0].sample_size == 1 ? UINT8_MAX : UINT16_MAX;
    for (int c = 0; c < 3; c++) {
        frame->to_rgb[c][c] = 1 / white;
        if (frame->planes[0].channels == 1)
            frame->from_rgb[0][c] = gray[c] * white;
        else
            frame->from_rgb[c][c] = white;
    }
}

berth_status berth_frame_describe(const berth_image *image, const berth_frame_desc *desc,
                                  berth_frame *frame) {
    BERTH_REQUIRE(image);
    const frame_format *format = NULL;
    for (size_t i = 0; i < BERTH_COUNT_OF(frame_formats); i++)
        if (frame_formats[i].format == berth_image_format(image))
            format = &frame_formats[i];
    berth_plane luma = {.struct_size = sizeof luma};
    BERTH_TRY(berth_image_plane(image, 0, 0, &luma));
    if (!format || luma.slices != 1)
        return BERTH_FAIL(BERTH_UNSUPPORTED,
                          "a frame is a two-dimensional image in a YUV format such as NV12, or in "
                          "RGB8, BGR8, RGBA8, BGRA8, RGBA16, R8 or R16");
    *frame = (berth_frame){.format = format->format,
                           .packing = format->packing,
                           .width = luma.width,
                           .height = luma.height,
                           .is_yuv = format->format >= BERTH_FORMAT_NV12,
                           .subsampling = {format->chroma_x, format->chroma_y},
                           .site = {sitings[desc->siting].x, sitings[desc->siting].y}};
    for (int k = 0; k < 3; k++) {
        berth_plane *plane = &frame->planes[k];
        plane->struct_size = sizeof *plane;
        BERTH_TRY(berth_image_plane(image, 0, format->components[k].plane, plane));
        frame->components[k] = (berth_frame_component){
            .plane = plane->data,
            .pitch = plane->row_pitch,
            .row_size = (int32_t)(plane->width * plane->channels),
            .sample_size = (int32_t)plane->sample_size,
            .offset = format->components[k].offset,
            .stride = format->components[k].stride,
        };
    }
    if (frame->is_yuv)
        describe_yuv(desc, frame);
    else
        describe_rgb(frame);
    return BERTH_OK;
}

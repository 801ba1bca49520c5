#include "frame/cases.h"

#include <math.h>
#include <stdlib.h>

static uint32_t between(unsigned *seed, uint32_t least, uint32_t most) {
    return least + (uint32_t)rand_r(seed) % (most - least + 1);
}

static uint32_t any_side(unsigned *seed, uint32_t largest) {
    const uint32_t limits[] = {4, 40, largest};
    return between(seed, 1, limits[between(seed, 0, 2)]);
}

static bool has_planes(berth_format format) {
    return format == BERTH_FORMAT_NV12 || format == BERTH_FORMAT_I420;
}

static size_t pixel_size(berth_format format) {
    if (format == BERTH_FORMAT_RGBA16)
        return 8;
    if (format == BERTH_FORMAT_RGBA8 || format == BERTH_FORMAT_BGRA8)
        return 4;
    if (format == BERTH_FORMAT_RGB8 || format == BERTH_FORMAT_BGR8)
        return 3;
    return format == BERTH_FORMAT_YUYV || format == BERTH_FORMAT_R16 ? 2 : 1;
}

static void make_image(unsigned *seed, frame_case *made) {
    static const berth_format formats[] = {
        BERTH_FORMAT_NV12, BERTH_FORMAT_I420,  BERTH_FORMAT_YUYV,  BERTH_FORMAT_RGB8,
        BERTH_FORMAT_BGR8, BERTH_FORMAT_RGBA8, BERTH_FORMAT_BGRA8, BERTH_FORMAT_R8,
        BERTH_FORMAT_R16,  BERTH_FORMAT_RGBA16};
    berth_format format = formats[between(seed, 0, 9)];
    size_t sample_size = format == BERTH_FORMAT_R16 || format == BERTH_FORMAT_RGBA16 ? 2 : 1;
    bool wide = between(seed, 0, 3) > 0;
    uint32_t width = any_side(seed, wide ? 4000 : 30);
    uint32_t height = any_side(seed, wide ? 30 : 700);
    width += format == BERTH_FORMAT_YUYV && width % 2;
    size_t planes = !has_planes(format) ? 1 : format == BERTH_FORMAT_NV12 ? 2 : 3;
    made->image =
        (berth_image_desc){sizeof made->image,    format, width, height, .layouts = made->layouts,
                           .layout_count = planes};
    for (size_t i = 0; i < planes; i++) {
        size_t row = i ? (width + 1) / 2 * (4 - planes) : width * pixel_size(format);
        size_t pitch = row + between(seed, 0, 1) * between(seed, 0, 37) * sample_size;
        made->layouts[i] = (berth_plane_layout){made->frame_size, pitch, 0};
        made->frame_size += ((i ? (height + 1) / 2 : height) - 1) * pitch + row;
    }
}

void frame_case_make(unsigned seed, frame_case *made) {
    *made = (frame_case){.desc.struct_size = sizeof made->desc};
    make_image(&seed, made);
    berth_frame_desc *desc = &made->desc;
    desc->width = any_side(&seed, 800);
    desc->height = any_side(&seed, 12);
    if (between(&seed, 0, 1)) {
        desc->crop.x = between(&seed, 0, made->image.width - 1);
        desc->crop.y = between(&seed, 0, made->image.height - 1);
        desc->crop.width = between(&seed, 1, made->image.width - desc->crop.x);
        desc->crop.height = between(&seed, 1, made->image.height - desc->crop.y);
    }
    desc->matrix = between(&seed, 0, 2);
    desc->range = between(&seed, 0, 1);
    desc->siting = between(&seed, 0, 5);
    desc->filter = between(&seed, 0, 1);
    desc->fit = between(&seed, 0, 2) == 0;
    desc->order = between(&seed, 0, 2);
    desc->layout = between(&seed, 0, 1);
    if (desc->filter == BERTH_FILTER_ANTIALIASED) {
        uint32_t fewest = made->image.width / BERTH_FRAME_MAX_SHRINK + 1;
        desc->width = desc->width < fewest ? fewest : desc->width;
        desc->height += desc->fit ? made->image.height / 32 + 1 : 0;
    }
    for (int c = 0; c < 3; c++) {
        desc->mean[c] = (float)between(&seed, 0, 100) / 100;
        desc->std[c] = (float)between(&seed, 1, 100) / (between(&seed, 0, 7) ? 100.F : -100.F);
        desc->pad[c] = (float)between(&seed, 0, 255) / 255;
    }
    made->tensor_size =
        sizeof(float) * desc->width * desc->height * (desc->order == BERTH_ORDER_GRAY ? 1 : 3);
}

void frame_case_fill(const frame_case *test, uint8_t *frame) {
    unsigned seed = (unsigned)test->frame_size;
    for (size_t i = 0; i < test->frame_size; i++)
        frame[i] = (uint8_t)(rand_r(&seed) >> 8);
}

static double sample(const frame_case *test, const uint8_t *frame, int k, size_t x, size_t y) {
    berth_format format = test->image.format;
    int plane = format == BERTH_FORMAT_I420 ? k : format == BERTH_FORMAT_NV12 && k > 0;
    const uint8_t *row = frame + test->layouts[plane].offset + y * test->layouts[plane].row_pitch;
    switch (format) {
    case BERTH_FORMAT_NV12:
        return k ? row[2 * x + k - 1] : row[x];
    case BERTH_FORMAT_YUYV:
        return k ? row[4 * x + 2 * (size_t)k - 1] : row[2 * x];
    case BERTH_FORMAT_BGR8:
    case BERTH_FORMAT_BGRA8:
        return row[x * pixel_size(format) + 2 - k];
    case BERTH_FORMAT_RGB8:
    case BERTH_FORMAT_RGBA8:
        return row[x * pixel_size(format) + k];
    case BERTH_FORMAT_R16:
        return ((const uint16_t *)row)[x] / 257.0;
    case BERTH_FORMAT_RGBA16:
        return ((const uint16_t *)row)[4 * x + k] / 257.0;
    default:
        return row[x];
    }
}

typedef struct window {
    double centre, radius;
    long first, last;
} window;

/* A sample of two pixels lies `shift` pixels from their middle. */
static window window_of(long i, long outputs, long start, long length, long pixels, double shift,
                        bool widen) {
    double shrink = (double)length / (double)outputs;
    double centre = ((double)start + ((double)i + 0.5) * shrink) / (double)pixels - 0.5;
    centre -= pixels == 2 ? shift / 2 : 0;
    double radius = widen ? fmax(1, shrink / (double)pixels) : 1;
    long first = start / pixels;
    long last = (start + length - 1) / pixels;
    return (window){centre, radius, lround(fmax((double)first, floor(centre - radius))),
                    lround(fmin((double)last, ceil(centre + radius)))};
}

static double weight(window along, long tap) {
    return fmax(0, 1 - fabs((double)tap - along.centre) / along.radius);
}

static bool is_yuv(berth_format format) {
    return has_planes(format) || format == BERTH_FORMAT_YUYV;
}

static double resample(const frame_case *test, const uint8_t *frame, int k, berth_rectangle picture,
                       long x, long y) {
    berth_rectangle crop = test->desc.crop;
    if (crop.width == 0)
        crop = (berth_rectangle){0, 0, test->image.width, test->image.height};
    berth_format format = test->image.format;
    /* As H.273 derives them from the number. */
    int siting = test->desc.siting;
    double shift_x = siting % 2 ? 0 : -0.5;
    double shift_y = siting < 2 ? 0 : siting < 4 ? -0.5 : 0.5;
    window across = window_of(x, picture.width, crop.x, crop.width, k && is_yuv(format) ? 2 : 1,
                              shift_x, test->desc.filter);
    window down = window_of(y, picture.height, crop.y, crop.height, k && has_planes(format) ? 2 : 1,
                            shift_y, test->desc.filter);
    double sum = 0;
    double total = 0;
    for (long row = down.first; row <= down.last; row++)
        for (long column = across.first; column <= across.last; column++) {
            double both = weight(down, row) * weight(across, column);
            sum += both * sample(test, frame, k, column, row);
            total += both;
        }
    return sum / total;
}

/* With the factors as they are usually tabulated. */
static void yuv_to_rgb(const frame_case *test, double color[3]) {
    static const double factors[2][4] = {{1.402, 0.344136, 0.714136, 1.772},
                                         {1.5748, 0.187324, 0.468124, 1.8556}};
    bool large = test->image.width >= 1280 || test->image.height > 576;
    const double *f = factors[test->desc.matrix ? (int)test->desc.matrix - 1 : large];
    bool full = test->desc.range == BERTH_RANGE_FULL;
    double y = full ? color[0] : (color[0] - 16) * 255 / 219;
    double u = (color[1] - 128) * (full ? 1 : 255.0 / 224);
    double v = (color[2] - 128) * (full ? 1 : 255.0 / 224);
    color[0] = y + f[0] * v;
    color[1] = y - f[1] * u - f[2] * v;
    color[2] = y + f[3] * u;
}

static double pixel_error(const frame_case *test, const uint8_t *frame, const float *tensor,
                          berth_rectangle picture, uint32_t x, uint32_t y) {
    const berth_frame_desc *desc = &test->desc;
    bool inside = x - picture.x < picture.width && y - picture.y < picture.height;
    double rgb[3] = {0};
    for (int k = 0; inside && k < 3; k++)
        rgb[k] = resample(test, frame, k, picture, x - picture.x, y - picture.y);
    if (is_yuv(test->image.format))
        yuv_to_rgb(test, rgb);
    size_t channels = desc->order == BERTH_ORDER_GRAY ? 1 : 3;
    size_t pixel = (size_t)y * desc->width + x;
    double worst = 0;
    for (size_t c = 0; c < channels; c++) {
        double color = channels == 1 ? 0.299 * rgb[0] + 0.587 * rgb[1] + 0.114 * rgb[2]
                                     : rgb[desc->order == BERTH_ORDER_BGR ? 2 - c : c];
        color = inside ? fmin(255, fmax(0, color)) : 255 * desc->pad[c];
        double found = tensor[desc->layout == BERTH_NHWC ? pixel * channels + c
                                                         : c * desc->width * desc->height + pixel];
        double error = fabs(255 * (found * desc->std[c] + desc->mean[c]) - color);
        worst = fmax(worst, isnan(error) ? INFINITY : error);
    }
    return worst;
}

double frame_case_error(const frame_case *test, const uint8_t *frame, const float *tensor) {
    berth_rectangle picture;
    if (berth_frame_place(test->image.width, test->image.height, &test->desc, &picture) != BERTH_OK)
        return INFINITY;
    double worst = 0;
    for (uint32_t y = 0; y < test->desc.height; y++)
        for (uint32_t x = 0; x < test->desc.width; x++)
            worst = fmax(worst, pixel_error(test, frame, tensor, picture, x, y));
    return worst;
}

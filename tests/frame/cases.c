#include "frame/cases.h"

#include "base/arithmetic.h"
#include "base/float16.h"

#include <math.h>
#include <stdlib.h>

static uint32_t between(unsigned *seed, uint32_t least, uint32_t most) {
    return least + (uint32_t)rand_r(seed) % (most - least + 1);
}

static uint32_t any_side(unsigned *seed, uint32_t largest) {
    const uint32_t limits[] = {4, 40, largest};
    return between(seed, 1, limits[between(seed, 0, 2)]);
}

static bool is_semi_planar(berth_format format) {
    return format == BERTH_FORMAT_NV12 || format == BERTH_FORMAT_NV21 ||
           format == BERTH_FORMAT_P010;
}

static bool is_planar(berth_format format) {
    return format == BERTH_FORMAT_I420 || format == BERTH_FORMAT_I010 ||
           format == BERTH_FORMAT_I422 || format == BERTH_FORMAT_I444;
}

static bool has_planes(berth_format format) {
    return is_semi_planar(format) || is_planar(format);
}

static bool has_pairs(berth_format format) {
    return format == BERTH_FORMAT_YUYV || format == BERTH_FORMAT_UYVY;
}

static bool has_ten_bits(berth_format format) {
    return format == BERTH_FORMAT_P010 || format == BERTH_FORMAT_I010;
}

/* Pixels to a sample of the second and third components. */
static long chroma_across(berth_format format) {
    return has_pairs(format) || (has_planes(format) && format != BERTH_FORMAT_I444) ? 2 : 1;
}

static long chroma_down(berth_format format) {
    return has_planes(format) && format != BERTH_FORMAT_I422 ? chroma_across(format) : 1;
}

static size_t pixel_size(berth_format format) {
    if (format == BERTH_FORMAT_RGBA16)
        return 8;
    if (format == BERTH_FORMAT_RGBA8 || format == BERTH_FORMAT_BGRA8)
        return 4;
    if (format == BERTH_FORMAT_RGB8 || format == BERTH_FORMAT_BGR8)
        return 3;
    return has_pairs(format) || format == BERTH_FORMAT_R16 || has_ten_bits(format) ? 2 : 1;
}

static size_t channels_of(const berth_frame_desc *desc) {
    return (size_t[]){3, 3, 1, 4, 1}[desc->order];
}

static size_t element_size(const berth_frame_desc *desc) {
    return desc->type <= BERTH_FRAME_FLOAT32 ? 4 : desc->type == BERTH_FRAME_FLOAT16 ? 2 : 1;
}

static void make_image(unsigned *seed, bool written, frame_case *made) {
    /* The first eight can be written. */
    static const berth_format formats[] = {
        BERTH_FORMAT_NV12, BERTH_FORMAT_NV21,  BERTH_FORMAT_I420,  BERTH_FORMAT_RGB8,
        BERTH_FORMAT_BGR8, BERTH_FORMAT_RGBA8, BERTH_FORMAT_BGRA8, BERTH_FORMAT_R8,
        BERTH_FORMAT_YUYV, BERTH_FORMAT_UYVY,  BERTH_FORMAT_I422,  BERTH_FORMAT_I444,
        BERTH_FORMAT_I010, BERTH_FORMAT_P010,  BERTH_FORMAT_R16,   BERTH_FORMAT_RGBA16};
    uint32_t which = between(seed, 0, written ? 7 : 15);
    berth_format format = formats[which];
    size_t sample_size = which >= 12 ? 2 : 1;
    bool wide = between(seed, 0, 3) > 0;
    uint32_t width = any_side(seed, !wide ? 30 : written ? 1500 : 4000);
    uint32_t height = any_side(seed, wide ? 30 : written ? 100 : 700);
    width += has_pairs(format) && width % 2;
    size_t planes = !has_planes(format) ? 1 : is_semi_planar(format) ? 2 : 3;
    made->image =
        (berth_image_desc){sizeof made->image,    format, width, height, .layouts = made->layouts,
                           .layout_count = planes};
    for (size_t i = 0; i < planes; i++) {
        size_t row = i ? berth_divide_up(width, chroma_across(format)) * (4 - planes) * sample_size
                       : width * pixel_size(format);
        size_t pitch = row + between(seed, 0, 1) * between(seed, 0, 37) * sample_size;
        made->layouts[i] = (berth_plane_layout){made->frame_size, pitch, 0};
        made->frame_size +=
            (berth_divide_up(height, i ? chroma_down(format) : 1) - 1) * pitch + row;
    }
}

static void choose_type(unsigned *seed, berth_frame_desc *desc) {
    const int32_t types[] = {0, BERTH_FRAME_FLOAT32, BERTH_FRAME_FLOAT16, BERTH_FRAME_UINT8,
                             BERTH_FRAME_INT8};
    desc->type = types[between(seed, 0, 4)];
    if (element_size(desc) == 1 && between(seed, 0, 2)) {
        desc->scale = (float)between(seed, 1, 100) / 1000;
        desc->zero_point = (int32_t)between(seed, 0, 255) - 128 * (desc->type == BERTH_FRAME_INT8);
    }
}

/* Inside the frame, or anywhere near it. */
static void choose_span(unsigned *seed, uint32_t side, int32_t *start, uint32_t *length) {
    uint32_t margin = between(seed, 0, 2) ? 0 : side / 2 + 2;
    *start = (int32_t)between(seed, 0, side - 1 + 2 * margin) - (int32_t)margin;
    *length = between(seed, 1, margin ? side + 2 * margin : side - (uint32_t)*start);
}

static void suit_writing(unsigned *seed, frame_case *made) {
    berth_frame_desc *desc = &made->desc;
    berth_rectangle *crop = &desc->crop;
    desc->filter = BERTH_FILTER_BILINEAR;
    if (pixel_size(made->image.format) == 4)
        desc->order = between(seed, 0, BERTH_ORDER_ALPHA);
    if (has_planes(made->image.format))
        *crop = (berth_rectangle){crop->x / 2 * 2, crop->y / 2 * 2, (crop->width + 1) / 2 * 2,
                                  (crop->height + 1) / 2 * 2};
    if (between(seed, 0, 1))
        desc->width = crop->width ? crop->width : made->image.width;
    if (between(seed, 0, 1))
        desc->height = crop->height ? crop->height : made->image.height;
}

void frame_case_make(unsigned seed, bool written, frame_case *made) {
    *made = (frame_case){.desc.struct_size = sizeof made->desc};
    make_image(&seed, written, made);
    berth_frame_desc *desc = &made->desc;
    desc->width = any_side(&seed, 800);
    desc->height = any_side(&seed, 12);
    if (between(&seed, 0, 1)) {
        choose_span(&seed, made->image.width, &desc->crop.x, &desc->crop.width);
        choose_span(&seed, made->image.height, &desc->crop.y, &desc->crop.height);
    }
    desc->matrix = between(&seed, 0, 3);
    desc->range = between(&seed, 0, 1);
    desc->siting = between(&seed, 0, 5);
    desc->filter = between(&seed, 0, 1);
    desc->fit = between(&seed, 0, 2) == 0;
    desc->order = between(&seed, 0, 2);
    desc->layout = between(&seed, 0, 1);
    choose_type(&seed, desc);
    if (written)
        suit_writing(&seed, made);
    if (desc->filter == BERTH_FILTER_ANTIALIASED) {
        uint32_t fewest =
            (desc->crop.width ? desc->crop.width : made->image.width) / BERTH_FRAME_MAX_SHRINK + 1;
        desc->width = desc->width < fewest ? fewest : desc->width;
        desc->height += desc->fit ? made->image.height / 16 + 1 : 0;
    }
    for (int c = 0; c < 3; c++) {
        desc->mean[c] = (float)between(&seed, 0, 100) / 100;
        desc->std[c] = (float)between(&seed, 1, 100) / (between(&seed, 0, 7) ? 100.F : -100.F);
        desc->pad[c] = (float)between(&seed, 0, 255) / 255;
    }
    made->tensor_size = element_size(desc) * desc->width * desc->height * channels_of(desc);
}

void frame_case_fill(const frame_case *test, uint8_t *frame) {
    unsigned seed = (unsigned)test->frame_size;
    for (size_t i = 0; i < test->frame_size; i++)
        frame[i] = (uint8_t)(rand_r(&seed) >> 8) &
                   (test->image.format == BERTH_FORMAT_I010 && i % 2 ? 3 : 255);
}

static double sample(const frame_case *test, const uint8_t *frame, int k, size_t x, size_t y) {
    berth_format format = test->image.format;
    int plane = is_planar(format) ? k : is_semi_planar(format) && k > 0;
    const uint8_t *row = frame + test->layouts[plane].offset + y * test->layouts[plane].row_pitch;
    switch (format) {
    case BERTH_FORMAT_NV12:
        return k ? row[2 * x + k - 1] : row[x];
    case BERTH_FORMAT_NV21:
        return k ? row[2 * x + 2 - k] : row[x];
    case BERTH_FORMAT_P010:
        return ((const uint16_t *)row)[k ? 2 * x + k - 1 : x] / 64.0;
    case BERTH_FORMAT_I010:
        return ((const uint16_t *)row)[x];
    case BERTH_FORMAT_UYVY:
        return k ? row[4 * x + 2 * (size_t)k - 2] : row[2 * x + 1];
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
static window window_of(long i, long outputs, long start, long length, long side, long pixels,
                        double shift, bool widen) {
    double shrink = (double)length / (double)outputs;
    double centre = ((double)start + ((double)i + 0.5) * shrink) / (double)pixels - 0.5;
    centre -= pixels == 2 ? shift / 2 : 0;
    double radius = widen ? fmax(1, shrink / (double)pixels) : 1;
    long first = (start < 0 ? 0 : start) / pixels;
    long last = ((start + length < side ? start + length : side) - 1) / pixels;
    return (window){centre, radius, lround(fmax((double)first, floor(centre - radius))),
                    lround(fmin((double)last, ceil(centre + radius)))};
}

static double weight(window along, long tap) {
    return fmax(0, 1 - fabs((double)tap - along.centre) / along.radius);
}

static bool is_yuv(berth_format format) {
    return has_planes(format) || has_pairs(format);
}

static double resample(const frame_case *test, const uint8_t *frame, int k,
                       berth_frame_placement place, long x, long y) {
    berth_rectangle crop = place.crop;
    berth_rectangle picture = place.picture;
    berth_format format = test->image.format;
    /* As H.273 derives them from the number. */
    int siting = test->desc.siting;
    double shift_x = siting % 2 ? 0 : -0.5;
    double shift_y = siting < 2 ? 0 : siting < 4 ? -0.5 : 0.5;
    window across = window_of(x, picture.width, crop.x, crop.width, test->image.width,
                              k ? chroma_across(format) : 1, shift_x, test->desc.filter);
    window down = window_of(y, picture.height, crop.y, crop.height, test->image.height,
                            k ? chroma_down(format) : 1, shift_y, test->desc.filter);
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

static int matrix_of(const frame_case *test) {
    bool large = test->image.width >= 1280 || test->image.height > 576;
    return test->desc.matrix ? (int)test->desc.matrix - 1 : large;
}

/* With the factors and the levels as they are usually tabulated. */
static void yuv_to_rgb(const frame_case *test, double color[3]) {
    static const double factors[3][4] = {{1.402, 0.344136, 0.714136, 1.772},
                                         {1.5748, 0.187324, 0.468124, 1.8556},
                                         {1.4746, 0.164553, 0.571353, 1.8814}};
    /* Black, white, no colour and the span of colours: by depth, and by range. */
    static const double levels[2][2][4] = {{{16, 235, 128, 224}, {0, 255, 128, 255}},
                                           {{64, 940, 512, 896}, {0, 1023, 512, 1023}}};
    const double *f = factors[matrix_of(test)];
    const double *level = levels[has_ten_bits(test->image.format)][test->desc.range];
    double y = (color[0] - level[0]) * 255 / (level[1] - level[0]);
    double u = (color[1] - level[2]) * 255 / level[3];
    double v = (color[2] - level[2]) * 255 / level[3];
    color[0] = y + f[0] * v;
    color[1] = y - f[1] * u - f[2] * v;
    color[2] = y + f[3] * u;
}

static size_t index_of(const berth_frame_desc *desc, size_t x, size_t y, size_t c) {
    size_t pixel = y * desc->width + x;
    return desc->layout == BERTH_NHWC ? pixel * channels_of(desc) + c
                                      : c * desc->width * desc->height + pixel;
}

static double dequantize(const berth_frame_desc *desc, int byte) {
    int zero = desc->scale != 0 ? desc->zero_point : desc->type == BERTH_FRAME_INT8 ? -128 : 0;
    return (byte - zero) * (desc->scale != 0 ? desc->scale : 1 / 255.0);
}

static double element(const berth_frame_desc *desc, const void *tensor, size_t i) {
    if (element_size(desc) == 4)
        return ((const float *)tensor)[i];
    if (element_size(desc) == 2)
        return berth_half_to_float(((const uint16_t *)tensor)[i]);
    int byte = ((const uint8_t *)tensor)[i];
    return dequantize(desc, desc->type == BERTH_FRAME_INT8 && byte > 127 ? byte - 256 : byte);
}

/* Beyond what rounding to the tensor's type explains. */
static double element_error(const berth_frame_desc *desc, double found, double wanted) {
    double rounding = element_size(desc) == 2 ? fabs(wanted) / 2048 + 0x1p-25 : 0;
    if (element_size(desc) == 1) {
        int least = desc->type == BERTH_FRAME_INT8 ? -128 : 0;
        wanted = fmin(fmax(wanted, dequantize(desc, least)), dequantize(desc, least + 255));
        rounding = (dequantize(desc, 1) - dequantize(desc, 0)) / 2;
    }
    return isnan(found) ? INFINITY : fabs(found - wanted) - rounding;
}

/* Whether the middle of output i is in the picture, and in the frame. */
static bool is_shown(int64_t i, int64_t outputs, int64_t start, int64_t length, int64_t side) {
    int64_t middle = 2 * start * outputs + (2 * i + 1) * length;
    return i >= 0 && i < outputs && middle >= 0 && middle < 2 * side * outputs;
}

static double pixel_error(const frame_case *test, const uint8_t *frame, const void *tensor,
                          berth_frame_placement place, long x, long y) {
    const berth_frame_desc *desc = &test->desc;
    berth_rectangle picture = place.picture;
    bool inside =
        is_shown(x - picture.x, picture.width, place.crop.x, place.crop.width, test->image.width) &&
        is_shown(y - picture.y, picture.height, place.crop.y, place.crop.height,
                 test->image.height);
    double rgb[3] = {0};
    for (int k = 0; inside && k < 3; k++)
        rgb[k] = resample(test, frame, k, place, x - picture.x, y - picture.y);
    if (is_yuv(test->image.format))
        yuv_to_rgb(test, rgb);
    double worst = 0;
    for (size_t c = 0; c < channels_of(desc) && c < 3; c++) {
        double color = channels_of(desc) == 1 ? 0.299 * rgb[0] + 0.587 * rgb[1] + 0.114 * rgb[2]
                                              : rgb[desc->order == BERTH_ORDER_BGR ? 2 - c : c];
        color = inside ? fmin(1, fmax(0, color / 255)) : desc->pad[c];
        double error = element_error(desc, element(desc, tensor, index_of(desc, x, y, c)),
                                     (color - desc->mean[c]) / desc->std[c]);
        worst = fmax(worst, 255 * error * fabsf(desc->std[c]));
    }
    return worst;
}

double frame_case_error(const frame_case *test, const uint8_t *frame, const void *tensor) {
    berth_frame_placement place;
    if (berth_frame_locate(test->image.width, test->image.height, &test->desc, &place) != BERTH_OK)
        return INFINITY;
    double worst = 0;
    for (long y = 0; y < (long)test->desc.height; y++)
        for (long x = 0; x < (long)test->desc.width; x++)
            worst = fmax(worst, pixel_error(test, frame, tensor, place, x, y));
    return worst;
}

void frame_case_fill_tensor(const frame_case *test, void *tensor) {
    const berth_frame_desc *desc = &test->desc;
    unsigned seed = (unsigned)test->tensor_size;
    for (size_t i = 0; i < test->tensor_size / element_size(desc); i++) {
        uint32_t draw = between(&seed, 0, 999);
        float value = draw < 3 ? (float[]){NAN, INFINITY, -INFINITY}[draw] : (float)draw / 300 - 1;
        if (element_size(desc) == 4)
            ((float *)tensor)[i] = value;
        else if (element_size(desc) == 2)
            ((uint16_t *)tensor)[i] = berth_float_to_half(value);
        else
            ((uint8_t *)tensor)[i] = (uint8_t)draw;
    }
}

/* R, G, B and A from 0 to 1, for a pixel of the frame that lies in the crop. */
static void read_pixel(const frame_case *test, const void *tensor, berth_frame_placement place,
                       long x, long y, double rgba[4]) {
    const berth_frame_desc *desc = &test->desc;
    berth_rectangle picture = place.picture;
    window across = window_of(x - place.crop.x, place.crop.width, picture.x, picture.width,
                              desc->width, 1, 0, false);
    window down = window_of(y - place.crop.y, place.crop.height, picture.y, picture.height,
                            desc->height, 1, 0, false);
    double levels[4] = {0};
    for (size_t c = 0; c < channels_of(desc); c++) {
        double total = 0;
        for (long row = down.first; row <= down.last; row++)
            for (long column = across.first; column <= across.last; column++) {
                double value = element(desc, tensor, index_of(desc, column, row, c));
                value = c < 3 ? value * desc->std[c] + desc->mean[c] : value;
                total += weight(down, row) * weight(across, column);
                levels[c] += weight(down, row) * weight(across, column) * fmin(1, fmax(0, value));
            }
        levels[c] /= total;
    }
    for (int c = 0; c < 3; c++)
        rgba[c] = levels[channels_of(desc) == 1 ? 0 : desc->order == BERTH_ORDER_BGR ? 2 - c : c];
    rgba[3] = desc->order == BERTH_ORDER_RGBA    ? levels[3]
              : desc->order == BERTH_ORDER_ALPHA ? levels[0]
                                                 : 1;
}

static double to_yuv(const frame_case *test, const double rgb[4], int k) {
    static const double red_and_blue[3][2] = {{0.299, 0.114}, {0.2126, 0.0722}, {0.2627, 0.0593}};
    const double *share = red_and_blue[matrix_of(test)];
    double luma = share[0] * rgb[0] + (1 - share[0] - share[1]) * rgb[1] + share[1] * rgb[2];
    bool full = test->desc.range == BERTH_RANGE_FULL;
    if (k == 0)
        return full ? 255 * luma : 16 + 219 * luma;
    double difference = (rgb[k == 1 ? 2 : 0] - luma) / (2 - 2 * share[k == 1]);
    return 128 + (full ? 255 : 224) * difference;
}

/* Of pixel i, in the sample that stands `site` past the pixel `first`. */
static double chroma_weight(long i, long first, double site) {
    double distance = fabs((double)(i - first) - site);
    return distance < 1 ? 0.5 : distance == 1 ? 0.25 : 0;
}

static long within(long i, long start, long length, long side) {
    return lround(fmin(fmax((double)i, fmax((double)start, 0)),
                       fmin((double)(start + length), (double)side) - 1));
}

static double chroma_of(const frame_case *test, const void *tensor, berth_frame_placement place,
                        long x, long y, int k) {
    int siting = test->desc.siting;
    double sum = 0;
    for (long row = y - 1; row < y + 3; row++)
        for (long column = x - 1; column < x + 3; column++) {
            double both = chroma_weight(column, x, siting % 2 ? 0.5 : 0) *
                          chroma_weight(row, y, siting < 2 ? 0.5 : siting >= 4);
            if (both == 0)
                continue;
            double rgba[4];
            read_pixel(test, tensor, place,
                       within(column, place.crop.x, place.crop.width, test->image.width),
                       within(row, place.crop.y, place.crop.height, test->image.height), rgba);
            sum += both * to_yuv(test, rgba, k);
        }
    return fmin(sum, 255);
}

static void write_pixel(const frame_case *test, const void *tensor, berth_frame_placement place,
                        long x, long y, double *frame) {
    berth_format format = test->image.format;
    double rgba[4];
    read_pixel(test, tensor, place, x, y, rgba);
    double *pixel = frame + y * test->layouts[0].row_pitch + x * pixel_size(format);
    bool blue_first = format == BERTH_FORMAT_BGR8 || format == BERTH_FORMAT_BGRA8;
    if (has_planes(format))
        *pixel = to_yuv(test, rgba, 0);
    else if (format == BERTH_FORMAT_R8)
        *pixel = 255 * (0.299 * rgba[0] + 0.587 * rgba[1] + 0.114 * rgba[2]);
    else
        for (size_t c = test->desc.order == BERTH_ORDER_ALPHA ? 3 : 0;
             c < 4 && c < pixel_size(format); c++)
            pixel[blue_first && c < 3 ? 2 - c : c] = 255 * rgba[c];
    for (int k = 1; has_planes(format) && x % 2 == 0 && y % 2 == 0 && k < 3; k++) {
        berth_plane_layout plane = test->layouts[format == BERTH_FORMAT_I420 ? k : 1];
        long column = format == BERTH_FORMAT_I420   ? x / 2
                      : format == BERTH_FORMAT_NV12 ? x + k - 1
                                                    : x + 2 - k;
        frame[plane.offset + y / 2 * plane.row_pitch + column] =
            chroma_of(test, tensor, place, x, y, k);
    }
}

double *frame_case_expect_written(const frame_case *test, const uint8_t *before,
                                  const void *tensor) {
    berth_frame_placement place;
    if (berth_frame_locate(test->image.width, test->image.height, &test->desc, &place) != BERTH_OK)
        return NULL;
    double *frame = malloc(test->frame_size * sizeof *frame);
    for (size_t i = 0; frame && i < test->frame_size; i++)
        frame[i] = before[i];
    for (long y = 0; frame && y < (long)test->image.height; y++)
        for (long x = 0; x < (long)test->image.width; x++)
            if ((uint32_t)(x - place.crop.x) < place.crop.width &&
                (uint32_t)(y - place.crop.y) < place.crop.height)
                write_pixel(test, tensor, place, x, y, frame);
    return frame;
}

double frame_case_written_error(const frame_case *test, const double *expected,
                                const uint8_t *frame) {
    double worst = expected ? 0 : INFINITY;
    /* Not with fmax, whose loop GCC 12 for Arm fails to compile. */
    for (size_t i = 0; expected && i < test->frame_size; i++) {
        const double error = fabs(frame[i] - expected[i]) - 0.5;
        worst = error > worst ? error : worst;
    }
    return worst;
}

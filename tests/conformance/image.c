#include "conformance/suite.h"

#include <math.h>

enum { SIZE = 1 << 16 };

static berth_plane plane_of(const berth_image *image, uint32_t level, uint32_t index) {
    berth_plane plane = {.struct_size = sizeof plane};
    assert_ok(berth_image_plane(image, level, index, &plane));
    return plane;
}

/* Through a stream, where the device has them. */
static void convert(const berth_image *image, const berth_image_tensor_desc *desc) {
    berth_stream *stream = NULL;
    if (berth_device_has_streams(device))
        assert_ok(berth_stream_create(device, &stream));
    assert_ok(berth_image_to_tensor(image, desc, stream));
    berth_stream_release(stream);
}

TEST(levels_and_planes_follow_one_another) {
    berth_memory *memory = make_memory(device, 16 + 35 + 24 + 6 + 4 + 1 + 2);
    berth_image_desc desc = {.struct_size = sizeof desc,
                             .format = BERTH_FORMAT_NV12,
                             .width = 7,
                             .height = 5,
                             .levels = 3,
                             .offset = 16};
    berth_image *image = NULL;
    assert_ok(berth_image_map(memory, &desc, &image));
    static const uint32_t expected[][4] = {{16, 7, 5, 1}, {51, 4, 3, 2}, {75, 3, 2, 1},
                                           {81, 2, 1, 2}, {85, 1, 1, 1}, {86, 1, 1, 2}};
    for (uint32_t i = 0; i < COUNT_OF(expected); i++) {
        berth_plane plane = plane_of(image, i / 2, i % 2);
        const uint32_t found[] = {(uint32_t)plane.offset, plane.width, plane.height,
                                  plane.channels};
        assert_memory_equal(found, expected[i], sizeof found);
        assert_ptr_equal(plane.data, (char *)berth_memory_data(memory) + plane.offset);
        assert_true(plane.dense);
    }
    berth_plane plane = {.struct_size = sizeof plane};
    assert_fails(berth_image_plane(image, 3, 0, &plane), BERTH_INVALID_ARGUMENT, "level 3");
    assert_fails(berth_image_plane(image, 0, 2, &plane), BERTH_INVALID_ARGUMENT, "plane 2");
    berth_image_release(image);
    desc.offset++;
    assert_fails(berth_image_map(memory, &desc, &image), BERTH_INVALID_ARGUMENT,
                 "level 2, plane 1");
    desc.levels = 4;
    assert_fails(berth_image_map(memory, &desc, &image), BERTH_INVALID_ARGUMENT, "at most 3");
    desc.format = BERTH_FORMAT_YUYV;
    desc.levels = 1;
    assert_fails(berth_image_map(memory, &desc, &image), BERTH_INVALID_ARGUMENT, "width 7");
    desc.format = BERTH_FORMAT_I444 + 1;
    assert_fails(berth_image_map(memory, &desc, &image), BERTH_INVALID_ARGUMENT, "format");
    berth_memory_release(memory);
}

TEST(an_image_maps_exactly_when_every_sample_lies_inside) {
    berth_memory *memory = make_memory(device, 2000);
    uint64_t seed = 2;
    int accepted = 0;
    for (int i = 0; i < 50000; i++) {
        berth_plane_layout layout = {random_size(&seed, 40), random_size(&seed, 60),
                                     random_size(&seed, 400)};
        berth_image_desc desc = {
            .struct_size = sizeof desc,
            .format = BERTH_FORMAT_RG16,
            .width = (uint32_t)random_size(&seed, 8),
            .height = (uint32_t)random_size(&seed, 8),
            .layers = (uint32_t)random_size(&seed, 8),
            .offset = random_size(&seed, 40),
            .layouts = &layout,
            .layout_count = 1,
        };
        typedef unsigned __int128 wide;
        wide row = (wide)desc.width * 4;
        wide row_pitch = layout.row_pitch ? layout.row_pitch : row;
        wide slice = row_pitch * (desc.height - 1) + row;
        wide slice_pitch = layout.slice_pitch ? layout.slice_pitch : row_pitch * desc.height;
        wide start = (wide)desc.offset + layout.offset;
        bool valid = desc.width && desc.height && row_pitch >= row && slice_pitch >= slice &&
                     slice <= 2000 && (start | row_pitch | slice_pitch) % 2 == 0 &&
                     start + slice_pitch * (desc.layers ? desc.layers - 1 : 0) + slice <= 2000;
        berth_image *image = NULL;
        assert_int_equal(berth_image_map(memory, &desc, &image),
                         valid ? BERTH_OK : BERTH_INVALID_ARGUMENT);
        berth_image_release(image);
        accepted += valid;
    }
    assert_in_range(accepted, 500, 49500);
    berth_memory_release(memory);
}

/* Small whole numbers, which every sample type holds exactly. */
static void write_sample(berth_format format, void *sample, size_t size, unsigned value) {
    bool half = format >= BERTH_FORMAT_R16F && format <= BERTH_FORMAT_RGBA16F;
    int exponent = 0;
    float fraction = frexpf((float)value, &exponent);
    if (size == 1)
        *(uint8_t *)sample = (uint8_t)value;
    else if (size == 4)
        *(float *)sample = (float)value;
    else
        *(uint16_t *)sample =
            (uint16_t)(half ? (exponent + 14) * 1024 + (int)(fraction * 2048) - 1024 : (int)value);
}

static unsigned pattern(size_t slice, size_t y, size_t x, size_t channel) {
    return 1 + (slice * 101 + y * 37 + x * 5 + channel * 59) % 200;
}

/* Fills the plane, converts it, and checks the tensor and the bytes after it. */
static void check_plane(berth_format format, const berth_image *image,
                        berth_image_tensor_desc desc) {
    berth_plane plane = plane_of(image, desc.level, desc.plane);
    bool blue_first = format == BERTH_FORMAT_BGR8 || format == BERTH_FORMAT_BGRA8;
    size_t pixels = (size_t)plane.width * plane.height;
    desc.channels = plane.channels == 4 && desc.level == 0 ? 3 : 0;
    size_t channels = desc.channels ? desc.channels : plane.channels;
    float *expected = calloc(1, SIZE);
    require(expected);
    for (size_t i = 0; i < plane.slices * pixels * plane.channels; i++) {
        size_t c = i % plane.channels;
        size_t pixel = i / plane.channels % pixels;
        size_t slice = i / plane.channels / pixels;
        size_t x = pixel % plane.width;
        size_t y = pixel / plane.width;
        size_t stored = x * plane.channels + (blue_first && c < 3 ? 2 - c : c);
        char *row = (char *)plane.data + slice * plane.slice_pitch + y * plane.row_pitch;
        write_sample(format, row + stored * plane.sample_size, plane.sample_size,
                     pattern(slice, y, x, c));
        size_t at = desc.layout == BERTH_NCHW ? c * pixels + pixel : pixel * channels + c;
        if (c < channels)
            expected[1 + slice * pixels * channels + at] =
                (float)pattern(slice, y, x, c) * desc.scale[c] + desc.bias[c];
    }
    memset(berth_memory_data(desc.memory), 0, SIZE);
    uint64_t before = berth_copied_bytes();
    convert(image, &desc);
    assert_int_equal(berth_copied_bytes() - before,
                     plane.slices * pixels * channels * sizeof(float));
    assert_memory_equal(berth_memory_data(desc.memory), expected, SIZE);
    free(expected);
}

TEST(padding_never_reaches_the_tensor) {
    berth_memory *memory = make_memory(device, SIZE);
    berth_memory *tensor = make_memory(device, SIZE);
    for (berth_format format = BERTH_FORMAT_R8; format <= BERTH_FORMAT_YUYV; format++) {
        size_t planes = format == BERTH_FORMAT_NV12 ? 2 : format == BERTH_FORMAT_I420 ? 3 : 1;
        berth_plane_layout layouts[6];
        for (size_t i = 0; i < COUNT_OF(layouts); i++)
            layouts[i] = (berth_plane_layout){8192 * i, 512, 2048};
        berth_image_desc desc = {.struct_size = sizeof desc,
                                 .format = format,
                                 .width = format == BERTH_FORMAT_YUYV ? 28 : 30,
                                 .height = 3,
                                 .depth = 2,
                                 .layers = 2,
                                 .levels = 2,
                                 .layouts = layouts,
                                 .layout_count = 2 * planes};
        berth_image *image = NULL;
        assert_ok(berth_image_map(memory, &desc, &image));
        assert_false(plane_of(image, 0, 0).dense);
        assert_int_equal(plane_of(image, 1, 0).slices, 2);
        memset(berth_memory_data(memory), 0xff, SIZE);
        for (uint32_t i = 0; i < 4 * planes; i++)
            check_plane(format, image,
                        (berth_image_tensor_desc){.struct_size = sizeof(berth_image_tensor_desc),
                                                  .level = i % 2,
                                                  .plane = i / 4,
                                                  .layout = i / 2 % 2,
                                                  .scale = {1, 2, 0.5F, 4},
                                                  .bias = {0, -1, 3, 8},
                                                  .memory = tensor,
                                                  .offset = sizeof(float)});
        berth_image_release(image);
    }
    berth_memory_release(memory);
    berth_memory_release(tensor);
}

TEST(half_floats_convert_exactly_and_a_bad_tensor_is_refused) {
    static const uint16_t halves[] = {0x0001, 0x8400, 0x7bff, 0xfc00};
    static const float floats[] = {0x1p-24F, -0x1p-14F, 65504, -INFINITY};
    berth_memory *memory = make_memory(device, 24);
    memcpy(berth_memory_data(memory), halves, sizeof halves);
    berth_image_desc image_desc = {
        .struct_size = sizeof image_desc, .format = BERTH_FORMAT_R16F, .width = 4, .height = 1};
    berth_image *image = NULL;
    assert_ok(berth_image_map(memory, &image_desc, &image));
    berth_image_tensor_desc desc = {.struct_size = sizeof desc, .memory = memory, .offset = 8};
    convert(image, &desc);
    assert_memory_equal((char *)berth_memory_data(memory) + 8, floats, sizeof floats);
    static const struct {
        size_t offset;
        const char *text;
    } refusals[] = {{12, "do not fit"}, {SIZE_MAX, "do not fit"}, {6, "aligned"}, {4, "overlaps"}};
    for (size_t i = 0; i < COUNT_OF(refusals); i++) {
        desc.offset = refusals[i].offset;
        assert_fails(berth_image_to_tensor(image, &desc, NULL), BERTH_INVALID_ARGUMENT,
                     refusals[i].text);
    }
    desc.channels = 2;
    assert_fails(berth_image_to_tensor(image, &desc, NULL), BERTH_INVALID_ARGUMENT,
                 "channels is 2");
    berth_memory_release(memory);
    berth_image_release(image);
}

int test_images(void) {
    const struct CMUnitTest images[] = {
        leak_checked(levels_and_planes_follow_one_another),
        leak_checked(an_image_maps_exactly_when_every_sample_lies_inside),
        leak_checked(padding_never_reaches_the_tensor),
        leak_checked(half_floats_convert_exactly_and_a_bad_tensor_is_refused),
    };
    return cmocka_run_group_tests(images, NULL, NULL);
}

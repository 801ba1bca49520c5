#include "core/image.h"

#include "core/memory.h"
#include "core/stream.h"

#include <stdlib.h>

enum { MAX_PLANES = 3 };

typedef struct format_info {
    berth_sample_type sample_type;
    uint32_t channels[MAX_PLANES];
    bool blue_first;
    bool wide_chroma, tall_chroma; /* else planes after the first have half the width or height */
} format_info;

static const format_info formats[] = {
    [BERTH_FORMAT_R8] = {BERTH_SAMPLE_U8, .channels = {1}},
    [BERTH_FORMAT_RG8] = {BERTH_SAMPLE_U8, .channels = {2}},
    [BERTH_FORMAT_RGB8] = {BERTH_SAMPLE_U8, .channels = {3}},
    [BERTH_FORMAT_RGBA8] = {BERTH_SAMPLE_U8, .channels = {4}},
    [BERTH_FORMAT_BGR8] = {BERTH_SAMPLE_U8, {3}, .blue_first = true},
    [BERTH_FORMAT_BGRA8] = {BERTH_SAMPLE_U8, {4}, .blue_first = true},
    [BERTH_FORMAT_R16] = {BERTH_SAMPLE_U16, .channels = {1}},
    [BERTH_FORMAT_RG16] = {BERTH_SAMPLE_U16, .channels = {2}},
    [BERTH_FORMAT_RGBA16] = {BERTH_SAMPLE_U16, .channels = {4}},
    [BERTH_FORMAT_R16F] = {BERTH_SAMPLE_F16, .channels = {1}},
    [BERTH_FORMAT_RG16F] = {BERTH_SAMPLE_F16, .channels = {2}},
    [BERTH_FORMAT_RGBA16F] = {BERTH_SAMPLE_F16, .channels = {4}},
    [BERTH_FORMAT_R32F] = {BERTH_SAMPLE_F32, .channels = {1}},
    [BERTH_FORMAT_RG32F] = {BERTH_SAMPLE_F32, .channels = {2}},
    [BERTH_FORMAT_RGB32F] = {BERTH_SAMPLE_F32, .channels = {3}},
    [BERTH_FORMAT_RGBA32F] = {BERTH_SAMPLE_F32, .channels = {4}},
    [BERTH_FORMAT_NV12] = {BERTH_SAMPLE_U8, .channels = {1, 2}},
    [BERTH_FORMAT_I420] = {BERTH_SAMPLE_U8, .channels = {1, 1, 1}},
    [BERTH_FORMAT_YUYV] = {BERTH_SAMPLE_U8, .channels = {2}},
    [BERTH_FORMAT_NV21] = {BERTH_SAMPLE_U8, .channels = {1, 2}},
    [BERTH_FORMAT_UYVY] = {BERTH_SAMPLE_U8, .channels = {2}},
    [BERTH_FORMAT_P010] = {BERTH_SAMPLE_U16, .channels = {1, 2}},
    [BERTH_FORMAT_I010] = {BERTH_SAMPLE_U16, .channels = {1, 1, 1}},
    [BERTH_FORMAT_I422] = {BERTH_SAMPLE_U8, {1, 1, 1}, .tall_chroma = true},
    [BERTH_FORMAT_I444] = {BERTH_SAMPLE_U8, {1, 1, 1}, .wide_chroma = true, .tall_chroma = true},
};

static const uint32_t sample_sizes[] = {
    [BERTH_SAMPLE_U8] = 1, [BERTH_SAMPLE_U16] = 2, [BERTH_SAMPLE_F16] = 2, [BERTH_SAMPLE_F32] = 4};

struct berth_image {
    berth_memory *memory;
    const format_info *format;
    uint32_t levels, planes_per_level;
    berth_plane planes[];
};

/* Sizes stop at SIZE_MAX, which no memory holds, so one check at the end covers every overflow. */
static size_t plus(size_t a, size_t b) {
    return __builtin_add_overflow(a, b, &a) ? SIZE_MAX : a;
}

static size_t times(size_t a, size_t b) {
    return __builtin_mul_overflow(a, b, &a) ? SIZE_MAX : a;
}

static uint32_t at_least_one(uint32_t count) {
    return count ? count : 1;
}

static size_t row_size(const berth_plane *plane) {
    return (size_t)plane->width * plane->channels * plane->sample_size;
}

/* From the first sample to the last. Padding after the last row need not exist. */
static size_t slice_extent(const berth_plane *plane) {
    return plus(times(plane->height - 1, plane->row_pitch), row_size(plane));
}

static size_t extent(const berth_plane *plane) {
    return plus(times(plane->slices - 1, plane->slice_pitch), slice_extent(plane));
}

static berth_plane size_plane(const berth_image_desc *desc, uint32_t level, uint32_t index) {
    uint32_t width = at_least_one(desc->width >> level);
    uint32_t height = at_least_one(desc->height >> level);
    return (berth_plane){
        .struct_size = sizeof(berth_plane),
        .width = index && !formats[desc->format].wide_chroma ? width - width / 2 : width,
        .height = index && !formats[desc->format].tall_chroma ? height - height / 2 : height,
        .slices = (size_t)at_least_one(desc->depth >> level) * at_least_one(desc->layers),
        .channels = formats[desc->format].channels[index],
        .sample_size = sample_sizes[formats[desc->format].sample_type],
    };
}

static berth_status place_plane(const berth_memory *memory, size_t image_offset,
                                berth_plane_layout layout, berth_plane *plane) {
    plane->offset = plus(image_offset, layout.offset);
    plane->row_pitch = layout.row_pitch ? layout.row_pitch : row_size(plane);
    plane->slice_pitch =
        layout.slice_pitch ? layout.slice_pitch : times(plane->row_pitch, plane->height);
    if (plane->row_pitch < row_size(plane))
        return BERTH_FAIL(BERTH_INVALID_ARGUMENT, "row_pitch %zu is less than a row's %zu bytes",
                          plane->row_pitch, row_size(plane));
    if (plane->slice_pitch < slice_extent(plane))
        return BERTH_FAIL(BERTH_INVALID_ARGUMENT,
                          "slice_pitch %zu is less than a slice's %zu bytes", plane->slice_pitch,
                          slice_extent(plane));
    BERTH_TRY(berth_memory_map(memory, plane->offset, extent(plane), &plane->data));
    if (((uintptr_t)plane->data | plane->row_pitch | plane->slice_pitch) % plane->sample_size)
        return BERTH_FAIL(BERTH_INVALID_ARGUMENT,
                          "offset %zu, row_pitch %zu and slice_pitch %zu must be aligned to the "
                          "sample's %u bytes",
                          plane->offset, plane->row_pitch, plane->slice_pitch, plane->sample_size);
    plane->dense = extent(plane) == row_size(plane) * plane->height * plane->slices;
    return BERTH_OK;
}

static berth_status check_desc(const berth_image_desc *desc, uint32_t *planes_per_level) {
    BERTH_TRY(berth_desc_check(desc, sizeof *desc));
    if (desc->format < BERTH_FORMAT_R8 || desc->format >= BERTH_COUNT_OF(formats))
        return BERTH_FAIL(BERTH_INVALID_ARGUMENT, "format %d is unknown", (int)desc->format);
    if (desc->width == 0 || desc->height == 0)
        return BERTH_FAIL(BERTH_INVALID_ARGUMENT, "width %u and height %u must be above 0",
                          desc->width, desc->height);
    uint32_t levels = at_least_one(desc->levels);
    uint32_t most_levels = 32 - (uint32_t)__builtin_clz(desc->width | desc->height | desc->depth);
    if (levels > most_levels)
        return BERTH_FAIL(BERTH_INVALID_ARGUMENT, "levels is %u, but this size has at most %u",
                          levels, most_levels);
    bool in_pairs = desc->format == BERTH_FORMAT_YUYV || desc->format == BERTH_FORMAT_UYVY;
    if (in_pairs && desc->width % (UINT64_C(1) << levels) != 0)
        return BERTH_FAIL(BERTH_INVALID_ARGUMENT,
                          "width %u is not even at every level, as YUYV and UYVY need",
                          desc->width);
    const uint32_t *channels = formats[desc->format].channels;
    *planes_per_level = 1U + (channels[1] > 0) + (channels[2] > 0);
    if (desc->flags & ~(uint32_t)(BERTH_IMAGE_TILED | BERTH_IMAGE_COLOR_ATTACHMENT))
        return BERTH_FAIL(BERTH_INVALID_ARGUMENT, "flags %#x has unknown bits", desc->flags);
    if ((desc->flags & BERTH_IMAGE_TILED) &&
        (desc->layouts || *planes_per_level > 1 || channels[0] == 3 ||
         (desc->depth > 1 && desc->layers > 1)))
        return BERTH_FAIL(BERTH_INVALID_ARGUMENT,
                          "a tiled image has one plane of 1, 2 or 4 channels, "
                          "no layouts, and not both depth and layers");
    size_t needed = desc->layouts ? (size_t)levels * *planes_per_level : 0;
    if (desc->layout_count != needed)
        return BERTH_FAIL(BERTH_INVALID_ARGUMENT, "layout_count is %zu, but must be %zu",
                          desc->layout_count, needed);
    return BERTH_OK;
}

/* Tiles take no less room than rows, so the checks for rows have held for them too. */
static berth_status tile(berth_image *self, const berth_image_desc *desc) {
    for (uint32_t level = 0; level < self->levels; level++) {
        self->planes[level].data = NULL;
        self->planes[level].dense = false;
    }
    const format_info *format = self->format;
    return berth_memory_tile(
        &(berth_tiling){self->memory, desc, format->sample_type, format->channels[0]},
        &self->memory);
}

berth_status berth_image_map(berth_memory *memory, const berth_image_desc *desc,
                             berth_image **image) {
    BERTH_REQUIRE(image);
    *image = NULL;
    BERTH_REQUIRE(memory);
    uint32_t per_level = 0;
    BERTH_TRY(check_desc(desc, &per_level));
    uint32_t levels = at_least_one(desc->levels);
    berth_image *self = malloc(sizeof *self + sizeof(berth_plane) * levels * per_level);
    if (!self)
        return BERTH_NO_MEMORY();
    *self = (berth_image){memory, &formats[desc->format], levels, per_level};
    berth_plane_layout packed = {0};
    for (uint32_t i = 0; i < levels * per_level; i++) {
        berth_plane *plane = &self->planes[i];
        *plane = size_plane(desc, i / per_level, i % per_level);
        berth_status status =
            place_plane(memory, desc->offset, desc->layouts ? desc->layouts[i] : packed, plane);
        if (status != BERTH_OK) {
            free(self);
            return BERTH_IN_CONTEXT(status, "level %u, plane %u", i / per_level, i % per_level);
        }
        packed.offset += extent(plane);
    }
    berth_status status = BERTH_OK;
    if (desc->flags & BERTH_IMAGE_TILED)
        status = tile(self, desc);
    else
        berth_memory_retain(memory);
    if (status == BERTH_OK)
        *image = self;
    else
        free(self);
    return status;
}

void *berth_image_tiles(const berth_image *image) {
    return image ? image->memory->tiles : NULL;
}

void berth_image_release(berth_image *image) {
    if (image)
        berth_memory_release(image->memory);
    free(image);
}

berth_status berth_image_plane(const berth_image *image, uint32_t level, uint32_t plane,
                               berth_plane *result) {
    BERTH_REQUIRE(image);
    BERTH_TRY(berth_desc_check(result, sizeof *result));
    if (level >= image->levels || plane >= image->planes_per_level)
        return BERTH_FAIL(BERTH_INVALID_ARGUMENT,
                          "level %u, plane %u is not in an image of %u levels and %u planes", level,
                          plane, image->levels, image->planes_per_level);
    size_t struct_size = result->struct_size;
    *result = image->planes[level * image->planes_per_level + plane];
    result->struct_size = struct_size;
    return BERTH_OK;
}

berth_format berth_image_format(const berth_image *image) {
    return (berth_format)(image->format - formats);
}

berth_memory *berth_image_memory(const berth_image *image) {
    return image->memory;
}

size_t berth_image_end(const berth_image *image) {
    size_t end = 0;
    for (uint32_t i = 0; i < image->levels * image->planes_per_level; i++)
        if (image->planes[i].offset + extent(&image->planes[i]) > end)
            end = image->planes[i].offset + extent(&image->planes[i]);
    return end;
}

berth_status berth_image_place_tensor(const berth_plane *plane, const berth_memory *memory,
                                      size_t offset, size_t size, size_t element_size,
                                      void **address) {
    BERTH_TRY(berth_memory_map(memory, offset, size, address));
    uintptr_t from = (uintptr_t)plane->data;
    uintptr_t to = (uintptr_t)*address;
    if (to % element_size != 0)
        return BERTH_FAIL(BERTH_INVALID_ARGUMENT,
                          "offset %zu is not aligned to its %zu-byte elements", offset,
                          element_size);
    if (from && to < from + extent(plane) && from < to + size)
        return BERTH_FAIL(BERTH_INVALID_ARGUMENT, "at offset %zu it overlaps the plane", offset);
    return BERTH_OK;
}

berth_status berth_image_to_tensor(const berth_image *image, const berth_image_tensor_desc *desc,
                                   berth_stream *stream) {
    BERTH_TRY(berth_desc_check(desc, sizeof *desc));
    berth_conversion job = {
        .plane.struct_size = sizeof job.plane, .level = desc->level, .layout = desc->layout};
    BERTH_TRY(berth_image_plane(image, desc->level, desc->plane, &job.plane));
    if (desc->channels > job.plane.channels)
        return BERTH_FAIL(BERTH_INVALID_ARGUMENT, "channels is %u, but the plane has %u",
                          desc->channels, job.plane.channels);
    if (desc->layout != BERTH_NCHW && desc->layout != BERTH_NHWC)
        return BERTH_FAIL(BERTH_INVALID_ARGUMENT, "layout %d is unknown", (int)desc->layout);
    job.channels = desc->channels ? desc->channels : job.plane.channels;
    job.sample_type = image->format->sample_type;
    job.plane_memory = image->memory;
    const float *scale = desc->scale;
    bool scaled = scale[0] != 0 || scale[1] != 0 || scale[2] != 0 || scale[3] != 0;
    for (uint32_t c = 0; c < job.channels; c++) {
        job.source_channel[c] = image->format->blue_first && c < 3 ? 2 - c : c;
        job.scale[c] = scaled ? scale[c] : 1;
        job.bias[c] = desc->bias[c];
    }
    size_t size =
        times(job.plane.slices * job.plane.height * job.plane.width, job.channels * sizeof(float));
    job.tensor_memory = desc->memory;
    void *tensor = NULL;
    BERTH_TRY(BERTH_IN_CONTEXT(berth_image_place_tensor(&job.plane, desc->memory, desc->offset,
                                                        size, sizeof(float), &tensor),
                               "the tensor"));
    BERTH_TRY(BERTH_IN_CONTEXT(berth_memory_check_writable(desc->memory), "the tensor"));
    job.tensor = tensor;
    const berth_device *device = image->memory->device;
    BERTH_TRY(berth_device_check_same(device, desc->memory->device, "the tensor's memory"));
    if (stream)
        BERTH_TRY(berth_device_check_same(device, stream->device, "the stream"));
    BERTH_TRY(device->backend->convert(&job, stream));
    berth_count_copy(size);
    return BERTH_OK;
}

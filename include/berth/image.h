/* Images that lie in shared memory, row by row, and the way from one to a model's input. */
#ifndef BERTH_IMAGE_H
#define BERTH_IMAGE_H

#include <berth/stream.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct berth_image berth_image;

/* Channels in the order of their addresses. F is floating point, the rest is unsigned. */
typedef enum berth_format {
    BERTH_FORMAT_R8 = 1,
    BERTH_FORMAT_RG8,
    BERTH_FORMAT_RGB8,
    BERTH_FORMAT_RGBA8,
    BERTH_FORMAT_BGR8,
    BERTH_FORMAT_BGRA8,
    BERTH_FORMAT_R16,
    BERTH_FORMAT_RG16,
    BERTH_FORMAT_RGBA16,
    BERTH_FORMAT_R16F,
    BERTH_FORMAT_RG16F,
    BERTH_FORMAT_RGBA16F,
    BERTH_FORMAT_R32F,
    BERTH_FORMAT_RG32F,
    BERTH_FORMAT_RGB32F,
    BERTH_FORMAT_RGBA32F,
    BERTH_FORMAT_NV12, /* a plane of Y, then one of U and V at half the width and height */
    BERTH_FORMAT_I420, /* a plane of Y, then one of U and one of V at half the width and height */
    BERTH_FORMAT_YUYV, /* one plane of two channels: Y, and U or V in turn. The width is even. */
    BERTH_FORMAT_NV21, /* as NV12, with V before U */
    BERTH_FORMAT_UYVY, /* as YUYV, with U or V before Y */
    BERTH_FORMAT_P010, /* as NV12, with ten bits at the top of each sample's sixteen */
    BERTH_FORMAT_I010, /* as I420, with ten bits at the bottom of each sample's sixteen */
    BERTH_FORMAT_I422, /* as I420, with U and V in every row */
    BERTH_FORMAT_I444, /* as I420, with U and V for every pixel */
} berth_format;

/* Where one plane of one level lies, in bytes. A pitch of 0 means no padding. */
typedef struct berth_plane_layout {
    size_t offset; /* from the image's own */
    size_t row_pitch;
    size_t slice_pitch;
} berth_plane_layout;

typedef enum berth_image_flags {
    /* In the GPU's own layout, as with VK_IMAGE_TILING_OPTIMAL, and mapped as a mipmapped array. It
     * has one plane of 1, 2 or 4 channels, no `layouts`, and planes whose `data` is NULL. */
    BERTH_IMAGE_TILED = 1,
    /* A tiled image that the graphics API may render to. */
    BERTH_IMAGE_COLOR_ATTACHMENT = 2,
} berth_image_flags;

typedef struct berth_image_desc {
    size_t struct_size;
    berth_format format;
    uint32_t width, height;
    /* For these three, 0 means 1. Each level halves width, height and depth, rounding down. */
    uint32_t depth, layers, levels;
    size_t offset;
    /* Each plane of level 0, then each of level 1, and so on, as the image's maker reports them.
     * NULL: they follow one another in that order, with no padding. */
    const berth_plane_layout *layouts;
    size_t layout_count;
    uint32_t flags;
} berth_image_desc;

typedef struct berth_plane {
    size_t struct_size;
    void *data;
    size_t offset; /* of `data`, in the memory */
    size_t row_pitch, slice_pitch;
    size_t slices; /* depth times layers */
    uint32_t width, height, channels;
    uint32_t sample_size;
    /* With no padding the plane is itself a tensor, of shape slices, height, width, channels. */
    bool dense;
} berth_plane;

typedef enum berth_tensor_layout {
    BERTH_NCHW = 0,
    BERTH_NHWC = 1,
} berth_tensor_layout;

/* A dense float32 tensor made from one plane: each sample becomes sample * scale + bias. */
typedef struct berth_image_tensor_desc {
    size_t struct_size;
    uint32_t level, plane;
    /* How many to keep, in the order R, G, B, A whatever the format's. 0 keeps all. */
    uint32_t channels;
    berth_tensor_layout layout;
    /* For each channel. If all four scales are 0, they are taken as 1. */
    float scale[4], bias[4];
    berth_memory *memory;
    size_t offset;
} berth_image_tensor_desc;

/* Refuses an image of which any sample lies outside the memory, or is misaligned. */
BERTH_API berth_status berth_image_map(berth_memory *memory, const berth_image_desc *desc,
                                       berth_image **image);
BERTH_API void berth_image_release(berth_image *image);
/* The CUmipmappedArray of a tiled image, valid while the image is held. Else NULL. */
BERTH_API void *berth_image_tiles(const berth_image *image);

/* Fills in `result`, whose struct_size the caller has set. */
BERTH_API berth_status berth_image_plane(const berth_image *image, uint32_t level, uint32_t plane,
                                         berth_plane *result);
/* One pass, which berth_copied_bytes counts. Queued on the stream, or done at once if NULL. */
BERTH_API berth_status berth_image_to_tensor(const berth_image *image,
                                             const berth_image_tensor_desc *desc,
                                             berth_stream *stream);

#ifdef __cplusplus
}
#endif

#endif

/* From a frame, as cameras and decoders make it, to a model's input in one pass, and back. */
#ifndef BERTH_FRAME_H
#define BERTH_FRAME_H

#include <berth/image.h>

#ifdef __cplusplus
extern "C" {
#endif

enum {
    /* Of a frame, a crop and a tensor. */
    BERTH_FRAME_MAX_SIDE = 32768,
    /* How many times narrower the antialiased filter can make a picture. */
    BERTH_FRAME_MAX_SHRINK = 128,
};

/* How Y, U and V stand for colours. RGB frames ignore both of these. */
typedef enum berth_color_matrix {
    BERTH_MATRIX_BY_SIZE = 0, /* BT.709 from 1280 wide or above 576 high, and else BT.601 */
    BERTH_MATRIX_BT601,
    BERTH_MATRIX_BT709,
    BERTH_MATRIX_BT2020, /* with non-constant luminance */
} berth_color_matrix;

typedef enum berth_color_range {
    BERTH_RANGE_LIMITED = 0, /* black is 16, and white is 235 */
    BERTH_RANGE_FULL,
} berth_color_range;

/* Where a sample of U and V stands among the pixels that share it. The numbers are those of
 * chroma_sample_loc_type in H.264 and H.265. Where every row has chroma, only left or not
 * matters. RGB frames ignore this. */
typedef enum berth_chroma_siting {
    BERTH_SITING_LEFT = 0, /* on the left column and between the rows, as in most video */
    BERTH_SITING_CENTER,   /* as in JPEG */
    BERTH_SITING_TOP_LEFT,
    BERTH_SITING_TOP,
    BERTH_SITING_BOTTOM_LEFT,
    BERTH_SITING_BOTTOM,
} berth_chroma_siting;

typedef enum berth_resize_filter {
    BERTH_FILTER_BILINEAR = 0, /* the four nearest samples, as OpenCV's INTER_LINEAR */
    BERTH_FILTER_ANTIALIASED,  /* a triangle as wide as the shrink, as Pillow's BILINEAR */
} berth_resize_filter;

typedef enum berth_fit {
    BERTH_FIT_STRETCH = 0,
    BERTH_FIT_LETTERBOX, /* keeps the proportions, centres the picture and pads around it */
} berth_fit;

typedef enum berth_channel_order {
    BERTH_ORDER_RGB = 0,
    BERTH_ORDER_BGR,
    BERTH_ORDER_GRAY, /* one channel: BT.601's luma */
    /* These two are only for berth_frame_from_tensor. */
    BERTH_ORDER_RGBA,  /* alpha has no mean or std */
    BERTH_ORDER_ALPHA, /* one channel, which leaves the frame's colours as they are */
} berth_channel_order;

/* A tensor's elements, numbered as in ONNX. */
enum {
    BERTH_FRAME_FLOAT32 = 1,
    BERTH_FRAME_UINT8 = 2,
    BERTH_FRAME_INT8 = 3,
    BERTH_FRAME_FLOAT16 = 10,
};

typedef struct berth_rectangle {
    int32_t x, y;
    uint32_t width, height;
} berth_rectangle;

/* That part of the frame became this part of the tensor. */
typedef struct berth_frame_placement {
    berth_rectangle crop, picture;
} berth_frame_placement;

/* All zeros but the size: the whole frame, stretched, as float32 planes of R, G and B from 0 to 1.
 */
typedef struct berth_frame_desc {
    size_t struct_size;
    uint32_t width, height; /* of the tensor */
    berth_rectangle crop;   /* all zeros: the whole frame. What lies outside it is padded. */
    berth_color_matrix matrix;
    berth_color_range range;
    berth_resize_filter filter;
    berth_fit fit;
    berth_channel_order order;
    berth_tensor_layout layout;
    /* For each channel of the tensor, a colour from 0 to 1 becomes (colour - mean) / std.
     * If all three of `std` are 0, they are taken as 1. */
    float mean[3], std[3];
    float pad[3];    /* the padding's colour, from 0 to 1 */
    uint32_t unused; /* never read: version 0.1.0 ends here, with padding */
    berth_chroma_siting siting;
    int32_t type; /* 0 is float32 */
    /* Of uint8 and int8, which hold the normalised colour / scale + zero_point, rounded and
     * saturated. If both are 0, colours from 0 to 1 take the type's whole range. */
    float scale;
    int32_t zero_point;
} berth_frame_desc;

/* Writes a dense tensor at `offset`, from level 0 of a two-dimensional image in any format of Y, U
 * and V, in RGB8, BGR8, RGBA8, BGRA8 or RGBA16, or in R8 or R16, which are grey. Alpha is ignored.
 * Queued on the stream, or done at once if that is NULL. berth_copied_bytes counts the tensor. */
BERTH_API berth_status berth_frame_to_tensor(const berth_image *image, const berth_frame_desc *desc,
                                             berth_memory *memory, size_t offset,
                                             berth_stream *stream);

/* The same for a batch: one picture for each of `crops`, which stand in for the desc's. If one is
 * refused, nothing is written. */
BERTH_API berth_status berth_frame_crops_to_tensor(const berth_image *image,
                                                   const berth_frame_desc *desc,
                                                   const berth_rectangle *crops, size_t count,
                                                   berth_memory *memory, size_t offset,
                                                   berth_stream *stream);

/* The way back, to NV12, NV21, I420, RGB8, BGR8, RGBA8, BGRA8 or R8 that is not tiled. With the
 * same desc, the picture in the tensor is resized onto the same crop, and no other pixel changes.
 * Colours are clamped, and NaN is 0. A tensor with no alpha makes pixels opaque. berth_copied_bytes
 * counts the samples that are written. */
BERTH_API berth_status berth_frame_from_tensor(berth_image *image, const berth_frame_desc *desc,
                                               berth_memory *memory, size_t offset,
                                               berth_stream *stream);

/* Where in the tensor the picture of a frame of that size lands. */
BERTH_API berth_status berth_frame_locate(uint32_t frame_width, uint32_t frame_height,
                                          const berth_frame_desc *desc,
                                          berth_frame_placement *placement);
/* Only the placement's `picture`. */
BERTH_API berth_status berth_frame_place(uint32_t frame_width, uint32_t frame_height,
                                         const berth_frame_desc *desc, berth_rectangle *picture);

/* Moves `count` points, each an x and a y, from the tensor's pixels to the frame's. A box is its
 * two corners. (0, 0) is the outer corner of the first pixel, and nothing is clipped. */
static inline void berth_frame_map_back(const berth_frame_placement *placement, float *points,
                                        size_t count) {
    berth_rectangle crop = placement->crop;
    berth_rectangle picture = placement->picture;
    for (size_t i = 0; i < count; i++, points += 2) {
        points[0] = (float)(crop.x + ((double)points[0] - picture.x) * crop.width / picture.width);
        points[1] =
            (float)(crop.y + ((double)points[1] - picture.y) * crop.height / picture.height);
    }
}

#ifdef __cplusplus
}
#endif

#endif

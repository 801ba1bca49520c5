/* From a frame, as cameras and decoders make it, to a model's input in one pass. */
#ifndef BERTH_FRAME_H
#define BERTH_FRAME_H

#include <berth/image.h>

#ifdef __cplusplus
extern "C" {
#endif

enum {
    /* Of a frame and of a tensor. */
    BERTH_FRAME_MAX_SIDE = 32768,
    /* How many times narrower the antialiased filter can make a picture. */
    BERTH_FRAME_MAX_SHRINK = 128,
};

/* How Y, U and V stand for colours. RGB frames ignore both of these. */
typedef enum berth_color_matrix {
    BERTH_MATRIX_BY_SIZE = 0, /* BT.709 from 1280 wide or above 576 high, and else BT.601 */
    BERTH_MATRIX_BT601,
    BERTH_MATRIX_BT709,
} berth_color_matrix;

typedef enum berth_color_range {
    BERTH_RANGE_LIMITED = 0, /* black is 16, and white is 235 */
    BERTH_RANGE_FULL,
} berth_color_range;

/* Where a sample of U and V stands among the pixels that share it. The numbers are those of
 * chroma_sample_loc_type in H.264 and H.265. YUYV has chroma in every row, so there only left or
 * not matters. RGB frames ignore this. */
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
} berth_channel_order;

typedef struct berth_rectangle {
    uint32_t x, y, width, height;
} berth_rectangle;

/* All zeros but the size: the whole frame, stretched, as planes of R, G and B from 0 to 1. */
typedef struct berth_frame_desc {
    size_t struct_size;
    uint32_t width, height; /* of the tensor */
    berth_rectangle crop;   /* all zeros: the whole frame */
    berth_color_matrix matrix;
    berth_color_range range;
    berth_resize_filter filter;
    berth_fit fit;
    berth_channel_order order;
    berth_tensor_layout layout;
    /* For each channel of the tensor, a colour from 0 to 1 becomes (colour - mean) / std.
     * If all three of `std` are 0, they are taken as 1. */
    float mean[3], std[3];
    float pad[3];    /* the letterbox's colour, from 0 to 1 */
    uint32_t unused; /* never read: version 0.1.0 ends here, with padding */
    berth_chroma_siting siting;
    uint32_t reserved; /* 0 */
} berth_frame_desc;

/* Writes a dense float32 tensor at `offset`, from level 0 of a two-dimensional image in NV12, I420,
 * YUYV, RGB8, BGR8, RGBA8, BGRA8 or RGBA16, or in R8 or R16, which are grey. Alpha is ignored.
 * Queued on the stream, or done at once if that is NULL. berth_copied_bytes counts the tensor. */
BERTH_API berth_status berth_frame_to_tensor(const berth_image *image, const berth_frame_desc *desc,
                                             berth_memory *memory, size_t offset,
                                             berth_stream *stream);

/* Where in the tensor the picture of a frame of that size lands, as for mapping boxes back. */
BERTH_API berth_status berth_frame_place(uint32_t frame_width, uint32_t frame_height,
                                         const berth_frame_desc *desc, berth_rectangle *picture);

#ifdef __cplusplus
}
#endif

#endif

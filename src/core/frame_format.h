/* The formats that a frame may have, and what their samples mean. */
#ifndef BERTH_CORE_FRAME_FORMAT_H
#define BERTH_CORE_FRAME_FORMAT_H

#include "core/frame_job.h"

/* Level 0 of an image, as the kernels see it. */
typedef struct berth_frame {
    berth_format format;
    berth_frame_packing packing;
    uint32_t width, height;
    berth_frame_component components[3]; /* Y, U and V, or R, G and B */
    berth_plane planes[3];               /* of each */
    bool is_yuv;
    /* Across and down: the pixels to a sample of the second and third components, and where it
     * stands among them, from 0 on the first to 1 on the last. */
    uint32_t subsampling[2];
    double site[2];
    /* Rows of a factor for each input and a constant. R, G and B run from 0 to 1. */
    double to_rgb[3][4], from_rgb[3][4];
} berth_frame;

/* The shares of red, green and blue in grey. */
#define BERTH_GRAY_SHARES \
    { 0.299, 0.587, 0.114 }

/* `desc` has been read. */
berth_status berth_frame_describe(const berth_image *image, const berth_frame_desc *desc,
                                  berth_frame *frame);

#endif

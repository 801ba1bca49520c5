/* PNG and JPEG files, decoded to pixels. */
#ifndef BERTH_CLI_DECODE_H
#define BERTH_CLI_DECODE_H

#include "base/status.h"

#include <berth/image.h>

/* Dense rows of R8, RGB8, RGBA8, R16 or RGBA16, whose alpha means nothing. */
typedef struct berth_picture {
    berth_format format;
    uint32_t width, height;
    size_t pixel_size;
    berth_memory *pixels;
    unsigned orientation; /* Exif's number; 0 if the file gives none */
} berth_picture;

/* Turns the picture upright. It starts zeroed; the caller releases its pixels, also on failure. */
berth_status berth_picture_decode(const uint8_t *file, size_t size, berth_picture *picture);

/* These two give the pixels as they are stored. */
berth_status berth_picture_decode_png(const uint8_t *file, size_t size, berth_picture *picture);
berth_status berth_picture_decode_jpeg(const uint8_t *file, size_t size, berth_picture *picture);
/* For them, once they know the picture's size. Refuses one that is too large. */
berth_status berth_picture_allocate(berth_picture *picture);

#endif

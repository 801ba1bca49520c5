#include "decode.h"
#include "orientation.h"

#include <png.h>
#include <string.h>

/* A chunk is a length and a type, its data, and a checksum. */
enum { SIGNATURE = 8, CHUNK_HEAD = 8, EMPTY_CHUNK = 12 };

typedef struct source {
    const uint8_t *next;
    size_t left;
} source;

/* Finds a missing end without decoding up to it, and Exif data on either side of the pixels. */
static berth_status scan_chunks(const uint8_t *file, size_t size, berth_picture *picture) {
    for (size_t at = SIGNATURE; at + EMPTY_CHUNK <= size;) {
        size_t length = png_get_uint_32(file + at);
        const uint8_t *type = file + at + 4;
        if (length > size - at - EMPTY_CHUNK)
            break;
        if (memcmp(type, "IEND", 4) == 0)
            return BERTH_OK;
        if (memcmp(type, "eXIf", 4) == 0 && !picture->orientation)
            picture->orientation = berth_orientation_read(file + at + CHUNK_HEAD, length);
        at += EMPTY_CHUNK + length;
    }
    return BERTH_FAIL(BERTH_INVALID_ARGUMENT, "the PNG file is truncated");
}

static void read_bytes(png_struct *png, png_byte *to, size_t count) {
    source *from = png_get_io_ptr(png);
    if (count > from->left)
        png_error(png, "it is truncated");
    memcpy(to, from->next, count);
    from->next += count;
    from->left -= count;
}

static void fail(png_struct *png, const char *message) {
    berth_set_error("the PNG file is damaged: %s", message);
    png_longjmp(png, 1);
}

static void ignore_warning(png_struct *png, const char *message) {
    (void)png;
    (void)message;
}

static berth_status read_pixels(png_struct *png, png_info *info, berth_picture *picture) {
    /* Our own limit has the clearer message. */
    png_set_user_limits(png, PNG_UINT_31_MAX, PNG_UINT_31_MAX);
    /* Text and colour profiles are not even inflated. */
    png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_NEVER, NULL, -1);
    png_read_info(png, info);
    bool color = png_get_color_type(png, info) & PNG_COLOR_MASK_COLOR;
    picture->width = png_get_image_width(png, info);
    picture->height = png_get_image_height(png, info);
    png_set_expand(png);
    png_set_strip_alpha(png);
    if (png_get_bit_depth(png, info) == 16) {
        png_set_swap(png);
        if (color)
            png_set_filler(png, 0, PNG_FILLER_AFTER);
        picture->format = color ? BERTH_FORMAT_RGBA16 : BERTH_FORMAT_R16;
        picture->pixel_size = color ? 8 : 2;
    } else {
        picture->format = color ? BERTH_FORMAT_RGB8 : BERTH_FORMAT_R8;
        picture->pixel_size = color ? 3 : 1;
    }
    BERTH_TRY(berth_picture_allocate(picture));
    int passes = png_set_interlace_handling(png);
    png_read_update_info(png, info);
    size_t pitch = picture->width * picture->pixel_size;
    if (png_get_rowbytes(png, info) != pitch)
        png_error(png, "its rows have an unexpected size");
    uint8_t *pixels = berth_memory_data(picture->pixels);
    for (int pass = 0; pass < passes; pass++)
        for (size_t y = 0; y < picture->height; y++)
            png_read_row(png, pixels + y * pitch, NULL);
    return BERTH_OK;
}

static berth_status catch_errors(png_struct *png, png_info *info, berth_picture *picture) {
    if (setjmp(png_jmpbuf(png)))
        return BERTH_INVALID_ARGUMENT;
    return read_pixels(png, info, picture);
}

berth_status berth_picture_decode_png(const uint8_t *file, size_t size, berth_picture *picture) {
    BERTH_TRY(scan_chunks(file, size, picture));
    png_struct *png = png_create_read_struct(PNG_LIBPNG_VER_STRING, NULL, fail, ignore_warning);
    png_info *info = png_create_info_struct(png);
    source from = {file, size};
    png_set_read_fn(png, &from, read_bytes);
    berth_status status = info ? catch_errors(png, info, picture) : BERTH_NO_MEMORY();
    png_destroy_read_struct(&png, &info, NULL);
    return status;
}

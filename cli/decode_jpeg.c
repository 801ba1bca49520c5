#include "decode.h"
#include "orientation.h"

#include <setjmp.h>
#include <stdio.h>
#include <string.h>

#include <jpeglib.h>

#include <jerror.h>

/* A scan of a few bytes can cost a pass over the whole picture. Encoders write about ten. */
enum { MOST_SCANS = 100 };
enum { MARKER = 0xff, EXIF_MARKER = JPEG_APP0 + 1, LONGEST_SEGMENT = 0xffff };

static const char truncated[] = "the JPEG file is truncated";

static void give_up(j_common_ptr jpeg) {
    longjmp(*(jmp_buf *)jpeg->client_data, 1);
}

static void fail(j_common_ptr jpeg) {
    char message[JMSG_LENGTH_MAX];
    jpeg->err->format_message(jpeg, message);
    if (jpeg->err->msg_code == JWRN_JPEG_EOF)
        berth_set_error("%s", truncated);
    else
        berth_set_error("the JPEG file cannot be read: %s", message);
    give_up(jpeg);
}

/* After most warnings, libjpeg would make up the pixels that it lacks. These few spoil none, and
 * cameras do cause them. */
static void on_message(j_common_ptr jpeg, int level) {
    int code = jpeg->err->msg_code;
    if (level < 0 && code != JWRN_EXTRANEOUS_DATA && code != JWRN_NOT_SEQUENTIAL &&
        code != JWRN_JFIF_MAJOR && code != JWRN_ADOBE_XFORM)
        fail(jpeg);
}

static void limit_scans(j_common_ptr jpeg) {
    if (((j_decompress_ptr)jpeg)->input_scan_number > MOST_SCANS) {
        berth_set_error("the JPEG file has more than the limit of %d scans", MOST_SCANS);
        give_up(jpeg);
    }
}

/* Finds a missing end without decoding up to it: coded pixels never look like a marker. */
static bool has_end(const struct jpeg_source_mgr *rest) {
    for (size_t i = rest->bytes_in_buffer; i > 1; i--)
        if (rest->next_input_byte[i - 1] == JPEG_EOI && rest->next_input_byte[i - 2] == MARKER)
            return true;
    return false;
}

/* Inks are stored inverted, as Photoshop began it: 255 is none. */
static void cmyk_to_rgb(uint8_t *pixel, size_t count) {
    for (; count--; pixel += 4)
        for (int c = 0; c < 3; c++)
            pixel[c] = (uint8_t)((pixel[c] * pixel[3] + 127) / 255);
}

static berth_status read_pixels(j_decompress_ptr jpeg, berth_picture *picture) {
    jpeg_save_markers(jpeg, EXIF_MARKER, LONGEST_SEGMENT);
    jpeg_read_header(jpeg, TRUE);
    for (jpeg_saved_marker_ptr at = jpeg->marker_list; at && !picture->orientation; at = at->next)
        picture->orientation = berth_orientation_read(at->data, at->data_length);
    if (jpeg->out_color_space == JCS_UNKNOWN)
        return BERTH_FAIL(BERTH_UNSUPPORTED, "the JPEG file has %d components, and not 1, 3 or 4",
                          jpeg->num_components);
    bool inks = jpeg->out_color_space == JCS_CMYK;
    picture->format = inks                        ? BERTH_FORMAT_RGBA8
                      : jpeg->num_components == 1 ? BERTH_FORMAT_R8
                                                  : BERTH_FORMAT_RGB8;
    picture->pixel_size = (size_t)jpeg->num_components;
    picture->width = jpeg->image_width;
    picture->height = jpeg->image_height;
    BERTH_TRY(berth_picture_allocate(picture));
    if (!has_end(jpeg->src))
        return BERTH_FAIL(BERTH_INVALID_ARGUMENT, "%s", truncated);
    jpeg_start_decompress(jpeg);
    uint8_t *row = berth_memory_data(picture->pixels);
    for (size_t y = 0; y < picture->height; y++, row += picture->width * picture->pixel_size) {
        jpeg_read_scanlines(jpeg, &row, 1);
        if (inks)
            cmyk_to_rgb(row, picture->width);
    }
    return BERTH_OK;
}

static berth_status catch_errors(j_decompress_ptr jpeg, const uint8_t *file, size_t size,
                                 berth_picture *picture) {
    static struct jpeg_progress_mgr progress = {.progress_monitor = limit_scans};
    if (setjmp(*(jmp_buf *)jpeg->client_data))
        return BERTH_INVALID_ARGUMENT;
    jpeg_create_decompress(jpeg);
    jpeg->progress = &progress;
    jpeg_mem_src(jpeg, file, (unsigned long)size);
    return read_pixels(jpeg, picture);
}

berth_status berth_picture_decode_jpeg(const uint8_t *file, size_t size, berth_picture *picture) {
    jmp_buf on_error;
    struct jpeg_error_mgr errors;
    struct jpeg_decompress_struct jpeg = {.err = jpeg_std_error(&errors), .client_data = &on_error};
    errors.error_exit = fail;
    errors.emit_message = on_message;
    berth_status status = catch_errors(&jpeg, file, size, picture);
    jpeg_destroy_decompress(&jpeg);
    return status;
}

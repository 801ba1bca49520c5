#include "decode.h"

#include "orientation.h"

#include <berth/frame.h>

#include <string.h>

/* A small file can claim any size. This is enough for the largest photographs of phones. */
enum { MOST_PIXELS = 200 * 1000 * 1000 };

berth_status berth_picture_allocate(berth_picture *picture) {
    size_t count = (size_t)picture->width * picture->height;
    if (count > MOST_PIXELS || picture->width > BERTH_FRAME_MAX_SIDE ||
        picture->height > BERTH_FRAME_MAX_SIDE)
        return BERTH_FAIL(BERTH_UNSUPPORTED,
                          "it has %ux%u pixels, but the limit is %d in all and %d a side",
                          picture->width, picture->height, MOST_PIXELS, BERTH_FRAME_MAX_SIDE);
    return berth_memory_create(NULL, count * picture->pixel_size, &picture->pixels);
}

static berth_status turn_upright(berth_picture *picture) {
    berth_memory *stored = picture->pixels;
    picture->pixels = NULL;
    berth_status status = berth_picture_allocate(picture);
    if (status == BERTH_OK)
        berth_orientation_undo(picture->orientation, picture->pixel_size, berth_memory_data(stored),
                               berth_memory_data(picture->pixels), &picture->width,
                               &picture->height);
    berth_memory_release(stored);
    return status;
}

static bool begins_with(const uint8_t *file, size_t size, const char *signature) {
    return size >= strlen(signature) && memcmp(file, signature, strlen(signature)) == 0;
}

berth_status berth_picture_decode(const uint8_t *file, size_t size, berth_picture *picture) {
    if (begins_with(file, size, "\x89PNG"))
        BERTH_TRY(berth_picture_decode_png(file, size, picture));
    else if (begins_with(file, size, "\xff\xd8"))
        BERTH_TRY(berth_picture_decode_jpeg(file, size, picture));
    else
        return BERTH_FAIL(BERTH_INVALID_ARGUMENT,
                          "it is not a .npy, PNG or JPEG file; a raw frame needs --raw");
    return picture->orientation > 1 ? turn_upright(picture) : BERTH_OK;
}

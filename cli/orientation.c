#include "orientation.h"

#include <stdbool.h>
#include <string.h>

enum { ORIENTATION_TAG = 0x0112, ENTRY_SIZE = 12, TIFF_MAGIC = 42, TYPE_LONG = 4 };

typedef struct reader {
    const uint8_t *bytes;
    size_t size;
    bool big_endian;
} reader;

/* 0 past the end. */
static size_t number_at(reader from, size_t offset, size_t width) {
    size_t number = 0;
    for (size_t i = 0; offset + width <= from.size && i < width; i++)
        number = number << 8 | from.bytes[offset + (from.big_endian ? i : width - 1 - i)];
    return number;
}

unsigned berth_orientation_read(const uint8_t *exif, size_t size) {
    /* A JPEG has this before the TIFF structure, and so do some PNGs. */
    static const char prefix[] = "Exif\0";
    size_t skipped =
        size >= sizeof prefix && !memcmp(exif, prefix, sizeof prefix) ? sizeof prefix : 0;
    reader tiff = {.bytes = exif + skipped, .size = size - skipped};
    tiff.big_endian = number_at(tiff, 0, 1) == 'M';
    if (number_at(tiff, 2, 2) != TIFF_MAGIC)
        return 0;
    size_t directory = number_at(tiff, 4, 4);
    for (size_t i = 0; i < number_at(tiff, directory, 2); i++) {
        size_t entry = directory + 2 + i * ENTRY_SIZE;
        size_t value =
            number_at(tiff, entry + 8, number_at(tiff, entry + 2, 2) == TYPE_LONG ? 4 : 2);
        if (number_at(tiff, entry, 2) == ORIENTATION_TAG && value <= 8)
            return (unsigned)value;
    }
    return 0;
}

void berth_orientation_undo(unsigned orientation, size_t pixel_size, const uint8_t *from,
                            uint8_t *to, uint32_t *width, uint32_t *height) {
    size_t columns = *width;
    size_t rows = *height;
    bool transposed = orientation > 4;
    bool mirrored = orientation == 2 || orientation == 3 || orientation == 7 || orientation == 8;
    bool flipped = orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;
    for (size_t y = 0; y < rows; y++)
        for (size_t x = 0; x < columns; x++, from += pixel_size) {
            size_t across = mirrored ? columns - 1 - x : x;
            size_t down = flipped ? rows - 1 - y : y;
            size_t place = transposed ? across * rows + down : down * columns + across;
            memcpy(to + place * pixel_size, from, pixel_size);
        }
    *width = (uint32_t)(transposed ? rows : columns);
    *height = (uint32_t)(transposed ? columns : rows);
}

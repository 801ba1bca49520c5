/* Cameras store a photograph as the sensor lay, and note in its Exif data which way is up. */
#ifndef BERTH_CLI_ORIENTATION_H
#define BERTH_CLI_ORIENTATION_H

#include <stddef.h>
#include <stdint.h>

/* Exif's number, from 1 for upright to 8. It is 0 for data that is not Exif or does not say. */
unsigned berth_orientation_read(const uint8_t *exif, size_t size);
/* Copies pixels upright, and gives their new width and height. */
void berth_orientation_undo(unsigned orientation, size_t pixel_size, const uint8_t *from,
                            uint8_t *to, uint32_t *width, uint32_t *height);

#endif

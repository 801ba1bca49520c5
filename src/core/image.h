/* Images, from the inside. */
#ifndef BERTH_CORE_IMAGE_H
#define BERTH_CORE_IMAGE_H

#include "core/backend.h"
#include "core/conversion.h"

/* A checked request to map an image in its driver's own layout. */
struct berth_tiling {
    berth_memory *whole;
    const berth_image_desc *desc;
    berth_sample_type sample_type;
    uint32_t channels;
};

berth_format berth_image_format(const berth_image *image);
berth_memory *berth_image_memory(const berth_image *image);
/* The offset in its memory just past its last sample. */
size_t berth_image_end(const berth_image *image);
/* The address of a tensor, which must lie apart from the plane. */
berth_status berth_image_place_tensor(const berth_plane *plane, const berth_memory *memory,
                                      size_t offset, size_t size, size_t element_size,
                                      void **address);

#endif

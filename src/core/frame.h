/* Frames, from the inside. */
#ifndef BERTH_CORE_FRAME_H
#define BERTH_CORE_FRAME_H

#include "core/frame_job.h"

/* Checks a caller's desc and copies it. One from before `siting` existed gets the default. */
berth_status berth_frame_desc_read(const berth_frame_desc *given, berth_frame_desc *desc);

/* Checks all that berth_frame_to_tensor is given, and does nothing yet. */
berth_status berth_frame_plan(const berth_image *image, const berth_frame_desc *desc,
                              berth_memory *memory, size_t offset, berth_frame_job *job);

/* For a width and a height within the limit. */
static inline size_t berth_frame_tensor_size(const berth_frame_desc *desc) {
    size_t channels = desc->order == BERTH_ORDER_GRAY ? 1 : 3;
    return channels * desc->width * desc->height * sizeof(float);
}

#endif

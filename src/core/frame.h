/* Frames, from the inside. All but the plans take a desc that has been read. */
#ifndef BERTH_CORE_FRAME_H
#define BERTH_CORE_FRAME_H

#include "base/frame_tensor.h"
#include "core/frame_format.h"
#include "core/frame_write_job.h"

/* Checks a caller's desc and copies it. One of version 0.1.0 gets the defaults of later fields. */
berth_status berth_frame_desc_read(const berth_frame_desc *given, berth_frame_desc *desc);

/* The desc's crop, or the whole frame. */
berth_status berth_frame_find_crop(uint32_t width, uint32_t height, const berth_frame_desc *desc,
                                   berth_rectangle *crop);
berth_status berth_frame_place_crop(const berth_frame_desc *desc, berth_rectangle crop,
                                    berth_frame_placement *placement);

/* The first of `count` pictures, which must lie in the memory and apart from the frame. */
berth_status berth_frame_find_tensor(const berth_frame *frame, const berth_frame_desc *desc,
                                     size_t count, const berth_memory *memory, size_t offset,
                                     berth_frame_tensor *tensor);

typedef struct berth_frame_line {
    double slope, intercept;
} berth_frame_line;

/* From a colour between 0 and 1 to the number that the tensor holds. It may not be finite. */
berth_frame_line berth_frame_normalization(const berth_frame_desc *desc, int channel);

/* These check all that berth_frame_to_tensor or berth_frame_from_tensor is given, and do no more.
 */
berth_status berth_frame_plan(const berth_image *image, const berth_frame_desc *desc,
                              berth_memory *memory, size_t offset, berth_frame_job *job);
berth_status berth_frame_plan_write(const berth_image *image, const berth_frame_desc *desc,
                                    berth_memory *memory, size_t offset,
                                    berth_frame_write_job *job);

#endif

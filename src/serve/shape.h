/* Tensors' shapes, against what a model declares. */
#ifndef BERTH_SERVE_SHAPE_H
#define BERTH_SERVE_SHAPE_H

#include "base/element.h"
#include "core/object.h"

#include <berth/client.h>

/* Such as "[1, 3, ?, ?]". */
typedef struct berth_shape_text {
    char text[24 * BERTH_MAX_TENSOR_RANK];
} berth_shape_text;

berth_shape_text berth_shape_print(const berth_tensor_info *tensor);

bool berth_shape_equal(const berth_tensor_info *one, const berth_tensor_info *other);

/* SIZE_MAX for a shape that is free, or too large for any memory. */
size_t berth_shape_bytes(const berth_tensor_info *tensor);

/* The declared tensor with these dimensions and their size, if it allows them. */
berth_status berth_shape_apply(const berth_tensor_info *declared, const int64_t *dims, size_t rank,
                               berth_tensor_info *tensor);

/* Whether it is one picture of one or three channels, whatever its type. */
bool berth_shape_takes_frames(const berth_tensor_info *declared);
/* Completes `desc` with what the model declares, and gives the tensor that a frame becomes. */
berth_status berth_shape_apply_frame(const berth_tensor_info *declared, uint32_t frame_width,
                                     uint32_t frame_height, berth_frame_desc *desc,
                                     berth_tensor_info *tensor);

#endif

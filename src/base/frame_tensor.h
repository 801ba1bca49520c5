/* The tensor that a berth_frame_desc stands for. */
#ifndef BERTH_BASE_FRAME_TENSOR_H
#define BERTH_BASE_FRAME_TENSOR_H

#include "base/element.h"

#include <berth/frame.h>

/* Whether a frame can become a tensor of these elements. */
static inline bool berth_frame_has_type(int32_t type) {
    return type == BERTH_F32 || type == BERTH_F16 || type == BERTH_U8 || type == BERTH_I8;
}

static inline int32_t berth_frame_type(const berth_frame_desc *desc) {
    return desc->type ? desc->type : BERTH_F32;
}

/* The value of black, where no scale is given. */
static inline int32_t berth_frame_least(int32_t type) {
    return type == BERTH_I8 ? INT8_MIN : 0;
}

static inline int32_t berth_frame_channels(const berth_frame_desc *desc) {
    return desc->order <= BERTH_ORDER_BGR ? 3 : desc->order == BERTH_ORDER_RGBA ? 4 : 1;
}

/* Of one picture, for a width and a height within the limit. */
static inline size_t berth_frame_tensor_size(const berth_frame_desc *desc) {
    return berth_element_bytes(berth_frame_type(desc)) * (size_t)berth_frame_channels(desc) *
           desc->width * desc->height;
}

#endif

#include "serve/shape.h"

#include <inttypes.h>
#include <stdio.h>

berth_shape_text berth_shape_print(const berth_tensor_info *tensor) {
    berth_shape_text shape = {"[...]"};
    if (tensor->rank < 0)
        return shape;
    char *end = shape.text + 1;
    for (int32_t i = 0; i < tensor->rank; i++) {
        end += sprintf(end, "%s", i ? ", " : "");
        end +=
            tensor->dims[i] == -1 ? sprintf(end, "?") : sprintf(end, "%" PRId64, tensor->dims[i]);
    }
    (void)sprintf(end, "]");
    return shape;
}

bool berth_shape_equal(const berth_tensor_info *one, const berth_tensor_info *other) {
    bool equal = one->rank == other->rank;
    for (int32_t i = 0; equal && i < one->rank; i++)
        equal = one->dims[i] == other->dims[i];
    return equal;
}

size_t berth_shape_bytes(const berth_tensor_info *tensor) {
    int64_t bytes = (int64_t)berth_element_describe(tensor->type)->size;
    bool empty = false;
    /* An empty tensor's other dimensions count too, since its strides must not overflow. */
    for (int32_t i = 0; i < tensor->rank; i++) {
        empty = empty || tensor->dims[i] == 0;
        if (tensor->dims[i] < 0 ||
            (tensor->dims[i] > 0 && __builtin_mul_overflow(bytes, tensor->dims[i], &bytes)))
            return SIZE_MAX;
    }
    return tensor->rank < 0 ? SIZE_MAX : empty ? 0 : (size_t)bytes;
}

berth_status berth_shape_apply(const berth_tensor_info *declared, const int64_t *dims, size_t rank,
                               berth_tensor_info *tensor) {
    if (rank > BERTH_MAX_TENSOR_RANK)
        return BERTH_FAIL(BERTH_UNSUPPORTED, "\"%s\" cannot have more than %d dimensions",
                          declared->name, BERTH_MAX_TENSOR_RANK);
    *tensor = (berth_tensor_info){declared->name, declared->type, .rank = (int32_t)rank};
    bool fits = declared->rank < 0 || declared->rank == tensor->rank;
    for (size_t i = 0; i < rank; i++) {
        tensor->dims[i] = dims[i];
        fits =
            fits && (declared->rank < 0 || declared->dims[i] < 0 || declared->dims[i] == dims[i]);
    }
    tensor->size = berth_shape_bytes(tensor);
    if (!fits || tensor->size == SIZE_MAX)
        return BERTH_FAIL(BERTH_INVALID_ARGUMENT, "\"%s\" has the shape %s, and cannot be %s",
                          declared->name, berth_shape_print(declared).text,
                          berth_shape_print(tensor).text);
    return BERTH_OK;
}

static bool is_channels(int64_t dimension) {
    return dimension == 1 || dimension == 3;
}

bool berth_shape_takes_frames(const berth_tensor_info *declared) {
    const int64_t *dims = declared->dims;
    return declared->rank == 4 && (dims[0] == 1 || dims[0] < 0) &&
           (is_channels(dims[1]) || dims[1] < 0 || is_channels(dims[3]));
}

static uint32_t choose_side(uint32_t asked, int64_t declared, uint32_t cropped, uint32_t whole) {
    if (asked)
        return asked;
    return declared > 0 ? (uint32_t)declared : cropped ? cropped : whole;
}

berth_status berth_shape_apply_frame(const berth_tensor_info *declared, uint32_t frame_width,
                                     uint32_t frame_height, berth_frame_desc *desc,
                                     berth_tensor_info *tensor) {
    if (!berth_shape_takes_frames(declared))
        return BERTH_FAIL(BERTH_INVALID_ARGUMENT,
                          "\"%s\" has the shape %s, which is not that of one picture",
                          declared->name, berth_shape_print(declared).text);
    const int64_t *dims = declared->dims;
    if (is_channels(dims[1]) != is_channels(dims[3]))
        desc->layout = is_channels(dims[1]) ? BERTH_NCHW : BERTH_NHWC;
    size_t channel_axis = desc->layout == BERTH_NHWC ? 3 : 1;
    size_t row_axis = desc->layout == BERTH_NHWC ? 1 : 2;
    if (dims[channel_axis] == 1)
        desc->order = BERTH_ORDER_GRAY;
    desc->height = choose_side(desc->height, dims[row_axis], desc->crop.height, frame_height);
    desc->width = choose_side(desc->width, dims[row_axis + 1], desc->crop.width, frame_width);
    int64_t shape[4] = {1};
    shape[channel_axis] = desc->order == BERTH_ORDER_GRAY ? 1 : 3;
    shape[row_axis] = desc->height;
    shape[row_axis + 1] = desc->width;
    return berth_shape_apply(declared, shape, 4, tensor);
}

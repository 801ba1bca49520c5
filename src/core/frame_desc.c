/* What a desc says, whichever way the conversion goes. */
#include "core/frame.h"
#include "core/image.h"
#include "core/memory.h"

#include <math.h>
#include <string.h>

_Static_assert((int)BERTH_FRAME_FLOAT32 == BERTH_F32 && (int)BERTH_FRAME_UINT8 == BERTH_U8 &&
                   (int)BERTH_FRAME_INT8 == BERTH_I8 && (int)BERTH_FRAME_FLOAT16 == BERTH_F16,
               "both are ONNX's numbers");

static berth_status check_size(const char *what, uint32_t width, uint32_t height) {
    if (width < 1 || height < 1 || width > BERTH_FRAME_MAX_SIDE || height > BERTH_FRAME_MAX_SIDE)
        return BERTH_FAIL(BERTH_INVALID_ARGUMENT,
                          "the %s is %ux%u, but each side must be from 1 to %d", what, width,
                          height, BERTH_FRAME_MAX_SIDE);
    return BERTH_OK;
}

static berth_status check_choices(const berth_frame_desc *desc) {
    const struct {
        const char *name;
        unsigned value, last;
    } choices[] = {
        {"matrix", desc->matrix, BERTH_MATRIX_BT2020},
        {"range", desc->range, BERTH_RANGE_FULL},
        {"filter", desc->filter, BERTH_FILTER_ANTIALIASED},
        {"fit", desc->fit, BERTH_FIT_LETTERBOX},
        {"order", desc->order, BERTH_ORDER_ALPHA},
        {"layout", desc->layout, BERTH_NHWC},
        {"siting", desc->siting, BERTH_SITING_BOTTOM},
    };
    for (size_t i = 0; i < BERTH_COUNT_OF(choices); i++)
        if (choices[i].value > choices[i].last)
            return BERTH_FAIL(BERTH_INVALID_ARGUMENT, "%s %u is unknown", choices[i].name,
                              choices[i].value);
    return BERTH_OK;
}

static berth_status check_type(const berth_frame_desc *desc) {
    const berth_element_info *element = berth_element_describe(berth_frame_type(desc));
    if (!berth_frame_has_type(berth_frame_type(desc)))
        return BERTH_FAIL(BERTH_UNSUPPORTED,
                          "the tensor is %s, but a frame's is float32, float16, uint8 or int8",
                          element ? element->name : "of an unknown type");
    if (desc->scale == 0 && desc->zero_point == 0)
        return BERTH_OK;
    if (element->kind == 'f')
        return BERTH_FAIL(BERTH_INVALID_ARGUMENT, "a %s tensor has no scale or zero_point",
                          element->name);
    int32_t least = berth_frame_least(desc->type);
    if (!(desc->scale > 0 && isfinite(desc->scale)) || desc->zero_point < least ||
        desc->zero_point > least + UINT8_MAX)
        return BERTH_FAIL(BERTH_INVALID_ARGUMENT,
                          "scale %g must be above 0, and zero_point %d from %d to %d", desc->scale,
                          desc->zero_point, least, least + UINT8_MAX);
    return BERTH_OK;
}

berth_status berth_frame_desc_read(const berth_frame_desc *given, berth_frame_desc *desc) {
    size_t first_size = offsetof(berth_frame_desc, siting);
    size_t known = given && given->struct_size == first_size ? first_size : sizeof *desc;
    BERTH_TRY(berth_desc_check(given, known));
    *desc = (berth_frame_desc){0};
    memcpy(desc, given, known); /* NOLINT(clang-analyzer-core.NonNullParamChecker): just checked */
    desc->struct_size = sizeof *desc;
    BERTH_TRY(check_choices(desc));
    return check_type(desc);
}

berth_frame_line berth_frame_normalization(const berth_frame_desc *desc, int channel) {
    bool divided = desc->std[0] != 0 || desc->std[1] != 0 || desc->std[2] != 0;
    double std = divided && channel < 3 ? desc->std[channel] : 1;
    double mean = channel < 3 ? desc->mean[channel] : 0;
    bool bytes = berth_element_bytes(desc->type) == 1;
    double steps = desc->scale != 0 ? 1.0 / desc->scale : bytes ? UINT8_MAX : 1;
    double zero = desc->scale != 0 ? desc->zero_point : berth_frame_least(desc->type);
    return (berth_frame_line){isfinite(std) ? steps / std : NAN, zero - mean * steps / std};
}

berth_status berth_frame_find_tensor(const berth_frame *frame, const berth_frame_desc *desc,
                                     size_t count, const berth_memory *memory, size_t offset,
                                     berth_frame_tensor *tensor) {
    BERTH_TRY(check_size("tensor", desc->width, desc->height));
    int32_t type = berth_frame_type(desc);
    int32_t channels = berth_frame_channels(desc);
    *tensor = (berth_frame_tensor){
        .type = type,
        .channels = channels,
        .width = (int32_t)desc->width,
        .height = (int32_t)desc->height,
        .channel_step = desc->layout == BERTH_NCHW ? (size_t)desc->width * desc->height : 1,
        .pixel_step = desc->layout == BERTH_NCHW ? 1 : (size_t)channels,
        .size = berth_frame_tensor_size(desc),
    };
    size_t size = 0;
    if (__builtin_mul_overflow(tensor->size, count, &size))
        size = SIZE_MAX;
    for (int k = 0; k < 3; k++)
        BERTH_TRY(
            BERTH_IN_CONTEXT(berth_image_place_tensor(&frame->planes[k], memory, offset, size,
                                                      berth_element_bytes(type), &tensor->data),
                             "the tensor"));
    return BERTH_OK;
}

/* side * to / from, to the nearest pixel. */
static uint32_t scale_side(uint64_t side, uint64_t to, uint64_t from) {
    uint32_t scaled = (uint32_t)((2 * side * to + from) / (2 * from));
    return scaled ? scaled : 1;
}

berth_status berth_frame_place_crop(const berth_frame_desc *desc, berth_rectangle crop,
                                    berth_frame_placement *placement) {
    BERTH_TRY(check_size("tensor", desc->width, desc->height));
    BERTH_TRY(check_size("crop", crop.width, crop.height));
    berth_rectangle picture = {0, 0, desc->width, desc->height};
    if (desc->fit == BERTH_FIT_LETTERBOX) {
        if (crop.width * desc->height > crop.height * desc->width)
            picture.height = scale_side(crop.height, desc->width, crop.width);
        else
            picture.width = scale_side(crop.width, desc->height, crop.height);
        picture.x = (int32_t)(desc->width - picture.width) / 2;
        picture.y = (int32_t)(desc->height - picture.height) / 2;
    }
    *placement = (berth_frame_placement){crop, picture};
    return BERTH_OK;
}

berth_status berth_frame_find_crop(uint32_t width, uint32_t height, const berth_frame_desc *desc,
                                   berth_rectangle *crop) {
    *crop = desc->crop;
    if (!crop->x && !crop->y && !crop->width && !crop->height)
        *crop = (berth_rectangle){0, 0, width, height};
    return check_size("frame", width, height);
}

berth_status berth_frame_locate(uint32_t frame_width, uint32_t frame_height,
                                const berth_frame_desc *desc, berth_frame_placement *placement) {
    BERTH_REQUIRE(placement);
    berth_frame_desc whole;
    berth_rectangle crop;
    BERTH_TRY(berth_frame_desc_read(desc, &whole));
    BERTH_TRY(berth_frame_find_crop(frame_width, frame_height, &whole, &crop));
    return berth_frame_place_crop(&whole, crop, placement);
}

berth_status berth_frame_place(uint32_t frame_width, uint32_t frame_height,
                               const berth_frame_desc *desc, berth_rectangle *picture) {
    BERTH_REQUIRE(picture);
    berth_frame_placement placement;
    BERTH_TRY(berth_frame_locate(frame_width, frame_height, desc, &placement));
    *picture = placement.picture;
    return BERTH_OK;
}

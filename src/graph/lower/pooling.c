/* MaxPool and AveragePool, in one or two dimensions. */
#include "graph/lower/window.h"

static const char *objection_to_pool(const berth_node *node) {
    const char *objection = berth_window_objection(node);
    size_t rank = objection ? 0 : (size_t)berth_window_rank(node);
    for (size_t i = 0; i < 2 * rank; i++)
        if (berth_node_int_at(node, "pads", i, 0) >=
            berth_node_int_at(node, "kernel_shape", i % rank, 1))
            return "its padding is as large as its window";
    bool automatic = berth_window_padding(node) >= BERTH_PAD_SAME_UPPER;
    for (size_t i = 0; i < rank && automatic; i++)
        if (berth_node_int_at(node, "strides", i, 1) >
            berth_node_int_at(node, "kernel_shape", i, 1) + 1)
            return "ORT's automatic padding may be negative with so long a stride";
    return objection;
}

/* Whether every mean along the axis divides by all its taps. */
static bool is_always_whole(const berth_window_axis *axis, berth_pooling pooling) {
    int64_t end = (axis->output - 1) * axis->stride - axis->before + berth_window_reach(axis);
    return pooling == BERTH_POOL_MEAN ? axis->before == 0 && end <= axis->input
                                      : end <= axis->input + axis->after;
}

static void lower_pool(berth_planner *planner, const berth_node *node) {
    berth_tensor image = berth_window_input(planner);
    berth_step step = {
        .kind = BERTH_STEP_POOL,
        BERTH_INPUTS(BERTH_ABSENT),
        BERTH_OUTPUTS(BERTH_ABSENT),
        .sum_type = BERTH_F32,
        .window = {berth_window_sliding_axis(planner, 0, 1, image.dims[2]),
                   berth_window_sliding_axis(planner, 1, 1, image.dims[3])},
        .pooling = berth_node_int(node, "count_include_pad", 0) ? BERTH_POOL_MEAN_WITH_PADDING
                                                                : (berth_pooling)node->op->variant,
    };
    const berth_element type = berth_tensor_value_type(&image);
    /* Plain bytes are pooled as if they were quantised with a scale of 1. */
    const berth_quantization *identity = NULL;
    if (type != BERTH_F32)
        image.quantization = identity = berth_lower_quantization(
            planner, &image, berth_planner_scalar(planner, 1), (berth_tensor){0});
    /* The largest integer stands for the largest value. */
    const float *scale =
        image.quantization ? berth_tensor_constant(&image.quantization->scale) : NULL;
    if (!scale || !(*scale > 0) || image.type != BERTH_U8 || !planner->options->quantized_steps)
        image = berth_lower_dequantize(planner, image);
    bool plain_mean = is_always_whole(&step.window.y, step.pooling) &&
                      is_always_whole(&step.window.x, step.pooling);
    step.planar = !image.quantization && berth_window_suits_planes(planner, &step.window) &&
                  berth_tensor_stays_planar(&image, image.dims[3]) &&
                  (step.pooling == BERTH_POOL_MAX || plain_mean);
    step.inputs[0] = berth_planner_innermost(planner, image, step.planar ? 3 : 1);
    const int64_t dims[] = {image.dims[0], image.dims[1], step.window.y.output,
                            step.window.x.output};
    step.outputs[0] =
        berth_planner_new(planner, image.type, 4, dims, step.planar ? NULL : &berth_channels_last);
    step.outputs->quantization = image.quantization;
    berth_tensor y = berth_planner_emit(planner, &step);
    if (identity) {
        y = berth_lower_quantize(planner, y, type, identity);
        y.quantization = NULL;
    }
    berth_planner_output(planner, 0, berth_window_output(planner, y));
}

const berth_operator berth_pooling_operators[] = {
    {"MaxPool", 1, BERTH_WINDOW_ATTRIBUTES " ceil_mode storage_order",
     BERTH_ANY_TYPE | BERTH_TAKES_QUANTIZED, .lower = lower_pool, .objection = objection_to_pool,
     .variant = BERTH_POOL_MAX},
    {"AveragePool", 1, BERTH_WINDOW_ATTRIBUTES " ceil_mode count_include_pad", .lower = lower_pool,
     .objection = objection_to_pool, .variant = BERTH_POOL_MEAN},
    {0},
};

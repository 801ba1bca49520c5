/* QuantizeLinear and DequantizeLinear. */
#include "graph/planner.h"

#include <inttypes.h>

/* A scale or a zero point, as a view that broadcasts to x. */
static berth_tensor parameter(berth_planner *planner, int input, const berth_tensor *x) {
    berth_tensor given = berth_planner_optional(planner, input);
    if (!given.buffer || berth_tensor_count(&given) == 1)
        return given.buffer ? berth_planner_reshape(planner, given, 0, NULL) : given;
    const int axis = berth_planner_axis(planner, berth_node_int(planner->node, "axis", 1), x->rank);
    const int64_t block = berth_node_int(planner->node, "block_size", 0);
    if (block <= 0) {
        int64_t dims[BERTH_MAX_RANK] = {x->dims[axis], 1, 1, 1, 1, 1, 1, 1};
        return berth_planner_reshape(planner, given, x->rank - axis, dims);
    }
    const int64_t length = x->dims[axis];
    BERTH_EXPECT(planner, given.rank == x->rank && given.dims[axis] == (length - 1) / block + 1,
                 "input %d has the shape %s, which doesn't suit blocks of %" PRId64, input,
                 berth_planner_describe(planner, &given), block);
    int64_t *blocks = berth_planner_allocate(planner, (size_t)length, sizeof *blocks);
    for (int64_t i = 0; i < length; i++)
        blocks[i] = i / block;
    return berth_lower_lookup(planner, given, axis,
                              berth_planner_constant(planner, BERTH_I64, 1, &length, blocks));
}

static const berth_quantization *quantization_of(berth_planner *planner, const berth_tensor *x) {
    berth_quantization *quantization = berth_planner_allocate(planner, 1, sizeof *quantization);
    *quantization = (berth_quantization){berth_tensor_shared(parameter(planner, 1, x)),
                                         berth_tensor_shared(parameter(planner, 2, x))};
    return quantization;
}

berth_tensor berth_lower_dequantize(berth_planner *planner, berth_tensor x) {
    const berth_quantization *quantization = x.quantization;
    x.quantization = NULL;
    x = berth_lower_cast(planner, x, BERTH_F32);
    if (quantization->zero_point.buffer)
        x = berth_lower_binary(planner, BERTH_SUBTRACT, x,
                               berth_lower_cast(planner, quantization->zero_point, BERTH_F32));
    return berth_lower_binary(planner, BERTH_MULTIPLY, x, quantization->scale);
}

static berth_tensor quantize(berth_planner *planner, berth_tensor x, berth_element type,
                             const berth_quantization *quantization) {
    const float levels = (float)(1 << berth_element_bits(type));
    const float least = berth_element_describe(type)->kind == 'i' ? -levels / 2 : 0;
    x = berth_lower_binary(planner, BERTH_DIVIDE, x, quantization->scale);
    x = berth_lower_unary(planner, (berth_function){.kind = BERTH_ROUND}, x);
    if (quantization->zero_point.buffer)
        x = berth_lower_add(planner, x,
                            berth_lower_cast(planner, quantization->zero_point, BERTH_F32));
    x = berth_lower_unary(planner, (berth_function){BERTH_CLAMP, least, least + levels - 1}, x);
    return berth_lower_cast(planner, x, type);
}

static void lower_quantize(berth_planner *planner, const berth_node *node) {
    berth_tensor x = berth_planner_input(planner, 0);
    berth_planner_output(
        planner, 0, quantize(planner, x, node->outputs[0]->type, quantization_of(planner, &x)));
}

/* The integers stay as they are until a node needs their values. */
static void lower_dequantize(berth_planner *planner, const berth_node *node) {
    (void)node;
    berth_tensor x = berth_planner_input(planner, 0);
    x.quantization = quantization_of(planner, &x);
    berth_planner_output(planner, 0, x);
}

static const char *objection_to_quantize(const berth_node *node) {
    return berth_element_is_float(node->inputs[0]->type) ? NULL : "Berth quantises only floats";
}

enum { FLAGS = BERTH_ANY_TYPE | BERTH_QUANTIZED };

const berth_operator berth_quantization_operators[] = {
    {"QuantizeLinear", 10, "axis block_size output_dtype precision saturate", FLAGS,
     .lower = lower_quantize, .objection = objection_to_quantize},
    {"DequantizeLinear", 10, "axis block_size output_dtype", FLAGS, .lower = lower_dequantize},
    {0},
};

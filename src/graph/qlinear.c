#include "graph/qlinear.h"

#include "graph/planner.h"

#include <string.h>

/* An operand takes this many inputs, in this order. */
enum { DATA, SCALE, ZERO_POINT, OPERAND_INPUTS };
/* Where the second operand's scale is. */
enum { SECOND_SCALE = OPERAND_INPUTS + SCALE };

/* Where an operator has its inputs. */
typedef struct signature {
    const char *plain_type;
    int first_operand;
    int operands;     /* 0 if they fill the rest of its inputs */
    int output_scale; /* and its zero point after it; left out if the output is of floats */
    int bias;         /* 0 if it has none */
} signature;

enum { CONV, MATMUL, GEMM, ADD, MUL, CONCAT, SIGMOID, LEAKY_RELU, SOFTMAX, POOL, GLOBAL_POOL };

static const signature signatures[] = {
    [CONV] = {"Conv", .operands = 2, .output_scale = 6, .bias = 8},
    [MATMUL] = {"MatMul", .operands = 2, .output_scale = 6},
    [GEMM] = {"Gemm", .operands = 2, .output_scale = 7, .bias = 6},
    [ADD] = {"Add", .operands = 2, .output_scale = 6},
    [MUL] = {"Mul", .operands = 2, .output_scale = 6},
    [CONCAT] = {"Concat", .first_operand = 2},
    [SIGMOID] = {"Sigmoid", .operands = 1, .output_scale = 3},
    [LEAKY_RELU] = {"LeakyRelu", .operands = 1, .output_scale = 3},
    [SOFTMAX] = {"Softmax", .operands = 1, .output_scale = 3},
    [POOL] = {"AveragePool", .operands = 1, .output_scale = 3},
    [GLOBAL_POOL] = {"GlobalAveragePool", .operands = 1, .output_scale = 3},
};

static int operand_count(const berth_node *node) {
    const signature *form = &signatures[node->op->variant];
    return form->operands ? form->operands
                          : (node->input_count - form->first_operand) / OPERAND_INPUTS;
}

static berth_value *operand_input(const berth_node *node, int operand, int which) {
    const int first = signatures[node->op->variant].first_operand;
    return berth_node_input(node, first + operand * OPERAND_INPUTS + which);
}

/* A node of one of ONNX's own operators, with the attributes of `like` and no edges. */
static berth_node plain_node(const berth_node *like, const char *type) {
    berth_node node = {.name = like->name,
                       .domain = "",
                       .type = type,
                       .version = (int)berth_node_int(like, "opset", BERTH_NEWEST_OPSET),
                       .attributes = like->attributes,
                       .attribute_count = like->attribute_count};
    node.op = berth_operator_find(&node);
    return node;
}

static const char *objection_to_qlinear(const berth_node *node) {
    const signature *form = &signatures[node->op->variant];
    berth_node plain = plain_node(node, form->plain_type);
    if (berth_node_int(node, "channels_last", 0))
        return "its channels come last";
    if (!berth_node_input(node, form->output_scale) && node->outputs[0]->type != BERTH_F32)
        return "it lacks its output's scale";
    for (int i = 0; i < berth_max(operand_count(node), 1); i++) {
        const berth_value *scale = operand_input(node, i, SCALE);
        if (!operand_input(node, i, DATA) || !scale)
            return "it lacks an operand or a scale";
        if (berth_value_count(scale) != 1 && !(i == 1 && plain.op->filter && scale->rank == 1))
            return "Berth takes several scales only for the outputs of weights";
    }
    plain.inputs = (berth_value *[]){operand_input(node, 0, DATA), operand_input(node, 1, DATA)};
    plain.input_count = 2;
    return plain.op->objection ? plain.op->objection(&plain) : NULL;
}

/* A bias is in units of the product's sums. Its inputs are the integers and the operands' scales.
 */
static void lower_bias(berth_planner *planner, const berth_node *node) {
    berth_tensor bias = berth_planner_scalar(planner, berth_node_float(node, "alpha", 1));
    for (int i = node->input_count; i-- > 0;)
        bias = berth_lower_folded(planner, BERTH_MULTIPLY, berth_planner_input(planner, i), bias);
    berth_planner_output(planner, 0, bias);
}

static const berth_operator bias_operator = {"Mul", .lower = lower_bias};

static berth_value *floats_like(berth_graph *graph, const berth_value *like) {
    berth_value *value = &graph->values[graph->value_count++];
    *value = (berth_value){.name = like->name, .type = BERTH_F32, .rank = like->rank};
    memcpy(value->dims, like->dims, sizeof value->dims);
    return value;
}

/* The node's list of inputs has room for its output. */
static berth_value *append(berth_graph *graph, berth_node node, berth_value *output) {
    node.outputs = node.inputs + node.input_count;
    node.outputs[0] = output;
    node.output_count = 1;
    graph->nodes[graph->node_count++] = node;
    return output;
}

/* Of a node with three inputs, and then its output. */
typedef berth_value *edges[OPERAND_INPUTS + 1];

static berth_node with_inputs(berth_node node, edges room, berth_value *first, berth_value *second,
                              berth_value *third) {
    room[0] = first;
    room[1] = second;
    room[2] = third;
    node.inputs = room;
    node.input_count = OPERAND_INPUTS;
    return node;
}

static berth_status expand(berth_graph *graph, const berth_node *node) {
    const signature *form = &signatures[node->op->variant];
    const int operands = operand_count(node);
    berth_node plain = plain_node(node, form->plain_type);
    edges *room = berth_pool_allocate(&graph->pool, (size_t)operands + 2, sizeof *room);
    plain.inputs = berth_pool_allocate(&graph->pool, (size_t)operands + 2, sizeof(berth_value *));
    berth_attribute *axis = berth_pool_allocate(&graph->pool, 1, sizeof *axis);
    if (!room || !plain.inputs || !axis)
        return BERTH_OUT_OF_MEMORY;
    /* Only weights have a scale for each entry of an axis: that of their outputs. */
    static const int64_t first_or_last[] = {0, -1};
    const bool last = node->op->variant != CONV && !berth_node_int(node, "transB", 0);
    *axis = (berth_attribute){"axis", BERTH_ATTRIBUTE_INTS, 1, &first_or_last[last]};
    const berth_node conversion = {.name = node->name, .attributes = axis, .attribute_count = 1};

    for (int i = 0; i < operands; i++) {
        berth_value *data = operand_input(node, i, DATA);
        berth_node dequantize =
            with_inputs(plain_node(&conversion, "DequantizeLinear"), *room++, data,
                        operand_input(node, i, SCALE), operand_input(node, i, ZERO_POINT));
        plain.inputs[plain.input_count++] = append(graph, dequantize, floats_like(graph, data));
    }
    berth_value *bias = form->bias ? berth_node_input(node, form->bias) : NULL;
    if (bias) {
        berth_node scaling = with_inputs(plain_node(node, bias_operator.type), *room++, bias,
                                         node->inputs[SCALE], node->inputs[SECOND_SCALE]);
        scaling.op = &bias_operator;
        plain.inputs[plain.input_count++] = append(graph, scaling, floats_like(graph, bias));
    }
    berth_value *output = node->outputs[0];
    berth_value *scale = berth_node_input(node, form->output_scale);
    berth_value *floats = append(graph, plain, scale ? floats_like(graph, output) : output);
    if (scale)
        append(graph,
               with_inputs(plain_node(&conversion, "QuantizeLinear"), *room, floats, scale,
                           berth_node_input(node, form->output_scale + 1)),
               output);
    return BERTH_OK;
}

berth_status berth_graph_expand_qlinear(berth_graph *graph) {
    const berth_node *const nodes = graph->nodes;
    const berth_node *const end = nodes + graph->node_count;
    size_t more = 0;
    for (const berth_node *node = nodes; node < end; node++)
        more += node->op->flags & BERTH_QLINEAR ? (size_t)operand_count(node) + 2 : 0;
    if (more == 0)
        return BERTH_OK;
    BERTH_TRY(berth_graph_begin_rewrite(graph, more));
    for (const berth_node *node = nodes; node < end; node++)
        if (node->op->flags & BERTH_QLINEAR)
            BERTH_TRY(expand(graph, node));
        else
            graph->nodes[graph->node_count++] = *node;
    return BERTH_OK;
}

#define QLINEAR(type, version, attributes, domain, form)                      \
    {                                                                         \
        type, version, attributes, BERTH_ANY_TYPE | BERTH_QLINEAR | (domain), \
            .objection = objection_to_qlinear, .variant = (form)              \
    }

const berth_operator berth_qlinear_operators[] = {
    QLINEAR("QLinearConv", 10, "auto_pad dilations kernel_shape pads strides group", 0, CONV),
    QLINEAR("QLinearMatMul", 10, "", 0, MATMUL),
    QLINEAR("QGemm", 1, "alpha transA transB", BERTH_MICROSOFT, GEMM),
    QLINEAR("QLinearAdd", 1, "", BERTH_MICROSOFT, ADD),
    QLINEAR("QLinearMul", 1, "", BERTH_MICROSOFT, MUL),
    QLINEAR("QLinearConcat", 1, "axis", BERTH_MICROSOFT, CONCAT),
    QLINEAR("QLinearSigmoid", 1, "", BERTH_MICROSOFT, SIGMOID),
    QLINEAR("QLinearLeakyRelu", 1, "alpha", BERTH_MICROSOFT, LEAKY_RELU),
    QLINEAR("QLinearSoftmax", 1, "axis opset", BERTH_MICROSOFT, SOFTMAX),
    QLINEAR("QLinearAveragePool", 1,
            "auto_pad kernel_shape pads strides ceil_mode count_include_pad channels_last",
            BERTH_MICROSOFT, POOL),
    QLINEAR("QLinearGlobalAveragePool", 1, "channels_last", BERTH_MICROSOFT, GLOBAL_POOL),
    {0},
};

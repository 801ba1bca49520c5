/* Gemm and MatMul. */
#include "graph/lower/matrix.h"

berth_status berth_matrix_as_filter(berth_tensor *matrix) {
    if (matrix->rank != 2)
        return BERTH_UNSUPPORTED;
    *matrix = berth_tensor_swap(*matrix, 0, 1);
    berth_tensor_reshape(matrix, BERTH_FILTER_RANK,
                         (int64_t[]){1, 1, matrix->dims[0], 1, 1, matrix->dims[1]});
    return BERTH_OK;
}

static berth_status matrix_filter(const berth_node *node, berth_tensor *weights) {
    if (weights->rank == 2 && berth_node_int(node, "transB", 0))
        *weights = berth_tensor_swap(*weights, 0, 1);
    return berth_matrix_as_filter(weights);
}

berth_tensor berth_lower_linear(berth_planner *planner, berth_tensor x, berth_tensor filter) {
    BERTH_EXPECT(planner, x.rank > 0, "a scalar is no matrix");
    int last = x.rank - 1;
    /* The rows are taken as they lie in memory, whichever axes they belong to. */
    x = berth_planner_innermost(planner, x, last);
    berth_order order = berth_order_ending_in(berth_tensor_order(&x), x.rank, last);
    x = berth_tensor_permute(x, order.axes);
    int64_t rows = berth_tensor_span(&x, 0, last);
    berth_tensor image =
        berth_planner_reshape(planner, x, 4, (int64_t[]){1, 1, rows, x.dims[last]});
    berth_window window = {{1, 1, 1, 1, 1, 0, 0}, {rows, rows, 1, 1, 1, 0, 0}};
    berth_tensor y = berth_lower_convolve(planner, berth_tensor_permute(image, (int[]){0, 3, 1, 2}),
                                          filter, (berth_tensor){0}, &window);

    x.dims[last] = y.dims[1];
    y = berth_planner_reshape(planner, berth_tensor_permute(y, (int[]){0, 2, 3, 1}), x.rank,
                              x.dims);
    int places[BERTH_MAX_RANK];
    for (int i = 0; i < x.rank; i++)
        places[order.axes[i]] = i;
    return berth_tensor_permute(y, places);
}

void berth_lower_batches(berth_planner *planner, berth_step *step, int64_t columns) {
    berth_tensor shape = {0};
    for (berth_tensor *input = step->inputs; input < step->inputs + step->input_count; input++)
        if (input->buffer)
            berth_planner_widen(planner, &shape, input, input->rank - 2);
    int rank = shape.rank + 2;
    step->inputs[0] = berth_planner_innermost(planner, step->inputs[0], step->inputs[0].rank - 1);
    for (berth_tensor *input = step->inputs; input < step->inputs + step->input_count; input++) {
        if (!input->buffer)
            continue;
        shape.dims[rank - 2] = input->dims[input->rank - 2];
        shape.dims[rank - 1] = input->dims[input->rank - 1];
        *input = berth_planner_broadcast(planner, *input, rank, shape.dims);
    }
    shape.dims[rank - 2] = step->inputs[0].dims[rank - 2];
    shape.dims[rank - 1] = columns;
    /* Heads that were cut from one row join again with no copy. */
    berth_order order = berth_order_ending_in(berth_tensor_order(step->inputs), rank, rank - 1);
    step->outputs[0] = berth_planner_new(planner, BERTH_F32, rank, shape.dims, &order);
}

berth_tensor berth_lower_multiply(berth_planner *planner, berth_tensor a, berth_tensor b) {
    BERTH_EXPECT(planner, a.rank > 0 && b.rank > 0, "a scalar is no matrix");
    berth_step step = {.kind = BERTH_STEP_MULTIPLY,
                       BERTH_INPUTS(a, b),
                       BERTH_OUTPUTS(BERTH_ABSENT),
                       .sum_type = BERTH_F32};
    if (a.rank == 1)
        step.inputs[0] = berth_planner_reshape(planner, a, 2, (int64_t[]){1, a.dims[0]});
    if (b.rank == 1)
        step.inputs[1] = berth_planner_reshape(planner, b, 2, (int64_t[]){b.dims[0], 1});
    const int64_t *right = step.inputs[1].dims + step.inputs[1].rank - 2;
    BERTH_EXPECT(planner, a.dims[a.rank - 1] == right[0], "%s can't be multiplied by %s",
                 berth_planner_describe(planner, &a), berth_planner_describe(planner, &b));
    berth_lower_batches(planner, &step, right[1]);
    berth_tensor y = step.outputs[0];
    if (a.dims[a.rank - 1] == 0)
        berth_planner_copy(planner, berth_planner_zero(planner, BERTH_F32), y);
    else
        berth_planner_emit(planner, &step);

    berth_tensor shape = y;
    if (a.rank == 1)
        shape.dims[y.rank - 2] = y.dims[y.rank - 1];
    return berth_planner_reshape(planner, y, y.rank - (a.rank == 1) - (b.rank == 1), shape.dims);
}

static berth_tensor transposed_if(berth_planner *planner, int input, const char *attribute) {
    berth_tensor x = berth_planner_input(planner, input);
    bool transposed = x.rank >= 2 && berth_node_int(planner->node, attribute, 0);
    return transposed ? berth_tensor_swap(x, x.rank - 2, x.rank - 1) : x;
}

static void lower_product(berth_planner *planner, const berth_node *node) {
    berth_tensor a = transposed_if(planner, 0, "transA");
    berth_tensor b = transposed_if(planner, 1, "transB");
    bool is_gemm = node->op->variant;
    /* From opset 29, Gemm's first operand may have any rank. */
    BERTH_EXPECT(planner, !is_gemm || ((a.rank == 2 || node->version >= 29) && b.rank == 2),
                 "%s and %s must be matrices", berth_planner_describe(planner, &a),
                 berth_planner_describe(planner, &b));
    berth_tensor y = node->packed ? berth_lower_linear(planner, a, berth_lower_filter(planner))
                                  : berth_lower_multiply(planner, a, b);
    y = berth_lower_scale(planner, y, berth_node_float(node, "alpha", 1));

    berth_tensor addend = berth_planner_optional(planner, 2);
    float beta = berth_node_float(node, "beta", 1);
    if (addend.buffer && beta != 0) {
        addend = berth_lower_scale(planner, addend, beta);
        y = berth_lower_add(planner, y, berth_planner_broadcast(planner, addend, y.rank, y.dims));
    }
    berth_function activation = {0};
    berth_node_activation(node, berth_node_float(node, "activation_alpha", 0),
                          berth_node_float(node, "activation_beta", 0), &activation);
    berth_planner_output(planner, 0, berth_lower_unary(planner, activation, y));
}

static void lower_integer_product(berth_planner *planner, const berth_node *node) {
    (void)node;
    berth_tensor a = berth_lower_integer_input(planner, berth_planner_input(planner, 0));
    berth_planner_output(planner, 0, berth_lower_linear(planner, a, berth_lower_filter(planner)));
}

static const char *objection_to_fused(const berth_node *node) {
    berth_function activation;
    if (berth_node_int(node, "transBatchA", 0) || berth_node_int(node, "transBatchB", 0))
        return "Berth doesn't transpose its batches";
    return berth_node_activation(node, 0, 0, &activation) ? NULL : "Berth lacks its activation";
}

#define GEMM "alpha beta transA transB"

const berth_operator berth_matrix_operators[] = {
    {"Gemm", 7, GEMM, .lower = lower_product, .filter = matrix_filter, .variant = true},
    {"FusedGemm", 1, GEMM " activation activation_alpha activation_beta", BERTH_MICROSOFT,
     .lower = lower_product, .objection = objection_to_fused, .filter = matrix_filter,
     .variant = true},
    {"MatMul", 1, "", .lower = lower_product, .filter = matrix_filter},
    {"MatMulInteger", 10, "", BERTH_ANY_TYPE | BERTH_INTEGER_PRODUCT,
     .lower = lower_integer_product, .filter = matrix_filter},
    {"FusedMatMul", 1, "alpha transA transB transBatchA transBatchB", BERTH_MICROSOFT,
     .lower = lower_product, .objection = objection_to_fused, .filter = matrix_filter},
    {0},
};

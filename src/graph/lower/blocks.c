/* MatMulNBits and GatherBlockQuantized, whose weights are quantised in blocks. */
#include "graph/lower/blocks.h"

#include "graph/lower/matrix.h"

#include <inttypes.h>

enum { CODES = 1, SCALES, ZERO_POINTS, GROUP_INDICES, BIAS };
enum { INT8_ACCURACY = 4, LEAST_BLOCK = 16 };

static bool is_size(int64_t size) {
    return size > 0 && size <= INT32_MAX;
}

static const char *objection_to_bits(const berth_node *node) {
    const int64_t bits = berth_node_int(node, "bits", 4);
    return bits == 4 || bits == 8 ? NULL : "Berth takes only 4 or 8 bits";
}

static const char *objection_to_product(const berth_node *node) {
    for (int i = CODES; i <= ZERO_POINTS; i++) {
        const berth_value *value = berth_node_input(node, i);
        if (value ? !value->constant || berth_value_count(value) <= 0 : i != ZERO_POINTS)
            return "its weights, scales and zero points must be constants, and not empty";
    }
    const berth_value *zero_points = berth_node_input(node, ZERO_POINTS);
    if (zero_points && zero_points->type != BERTH_U8)
        return "its zero points are not integers";
    if (berth_node_input(node, GROUP_INDICES) || berth_node_int(node, "weight_prepacked", 0))
        return "its weights are reordered";
    const int64_t block = berth_node_int(node, "block_size", 0);
    if (!is_size(berth_node_int(node, "K", 0)) || !is_size(berth_node_int(node, "N", 0)) ||
        !is_size(block) || block % LEAST_BLOCK != 0)
        return "its K, N or block_size is out of range";
    return objection_to_bits(node);
}

static berth_status check_count(const berth_node *node, int input, const char *what,
                                int64_t per_column) {
    const berth_value *value = berth_node_input(node, input);
    const int64_t columns = berth_node_int(node, "N", 0);
    const int64_t count = value && value->constant ? berth_value_count(value) : 0;
    if (count == 0 || (count % columns == 0 && count / columns == per_column))
        return BERTH_OK;
    return BERTH_FAIL(BERTH_INVALID_ARGUMENT,
                      "%s node '%s': its attributes claim %" PRId64 " x %" PRId64
                      " %s, but it holds %" PRId64,
                      node->type, node->name, columns, per_column, what, count);
}

static berth_status read_matrix(const berth_node *node, berth_block_matrix *matrix) {
    const berth_value *zero_points = berth_node_input(node, ZERO_POINTS);
    *matrix = (berth_block_matrix){node->inputs[CODES]->data,
                                   node->inputs[SCALES]->data,
                                   zero_points ? zero_points->data : NULL,
                                   berth_node_int(node, "K", 0),
                                   berth_node_int(node, "N", 0),
                                   berth_node_int(node, "block_size", 0),
                                   berth_node_int(node, "bits", 4)};
    BERTH_TRY(check_count(node, CODES, "bytes of weights", berth_block_code_bytes(matrix)));
    BERTH_TRY(check_count(node, SCALES, "scales", berth_blocks_in_column(matrix)));
    BERTH_TRY(check_count(node, BIAS, "floats of bias", 1));
    return check_count(node, ZERO_POINTS, "bytes of zero points",
                       berth_block_zero_point_bytes(matrix));
}

/* As a new constant, with a row for each column. */
static berth_status dequantize(berth_graph *graph, const berth_block_matrix *matrix,
                               berth_value **weights) {
    float *floats = berth_pool_allocate(&graph->widened, (size_t)(matrix->columns * matrix->depth),
                                        sizeof *floats);
    if (!floats)
        return BERTH_OUT_OF_MEMORY;
    graph->values[graph->value_count] =
        (berth_value){(*weights)->name, BERTH_F32,     2, {matrix->columns, matrix->depth},
                      .constant = true, .data = floats};
    *weights = &graph->values[graph->value_count++];
    for (int64_t column = 0; column < matrix->columns; column++) {
        const uint8_t *codes = matrix->codes + column * berth_block_code_bytes(matrix);
        for (int64_t first = 0; first < matrix->depth; first += matrix->block) {
            const float scale = berth_block_scale(matrix, first, column);
            const int zero_point = berth_block_zero_point(matrix, first, column);
            for (int64_t k = first; k < berth_min(first + matrix->block, matrix->depth); k++)
                *floats++ = (float)(berth_field_at(codes, matrix->bits, k) - zero_point) * scale;
        }
    }
    return BERTH_OK;
}

static berth_status prepare(berth_graph *graph, bool keeps_blocks, berth_node *node) {
    berth_block_matrix *matrix = berth_pool_allocate(&graph->pool, 1, sizeof *matrix);
    BERTH_TRY(matrix ? read_matrix(node, matrix) : BERTH_OUT_OF_MEMORY);
    if (keeps_blocks) {
        node->filter_blocks = matrix;
        node->filter_zero_point = berth_node_input(node, ZERO_POINTS);
        node->numerics.input_in_8_bits = berth_node_int(node, "accuracy_level", 0) == INT8_ACCURACY;
    }
    for (int i = SCALES; i < berth_min(node->input_count, BIAS); i++)
        node->inputs[i] = NULL;
    return keeps_blocks ? BERTH_OK : dequantize(graph, matrix, &node->inputs[CODES]);
}

berth_status berth_graph_prepare_blocks(berth_graph *graph, const berth_schedule_options *options) {
    const berth_node *const nodes = graph->nodes;
    const size_t count = graph->node_count;
    size_t products = 0;
    for (size_t i = 0; i < count; i++)
        products += berth_node_is(&nodes[i], "MatMulNBits");
    if (products == 0)
        return BERTH_OK;
    BERTH_TRY(berth_graph_begin_rewrite(graph, products));
    for (size_t i = 0; i < count; i++) {
        berth_node *node = &graph->nodes[graph->node_count++];
        *node = nodes[i];
        if (berth_node_is(node, "MatMulNBits"))
            BERTH_TRY(prepare(graph, options->block_products, node));
    }
    return BERTH_OK;
}

static berth_status block_filter(const berth_node *node, berth_tensor *weights) {
    const berth_block_matrix *matrix = node->filter_blocks;
    if (matrix) {
        struct berth_buffer *buffer = weights->buffer;
        *weights = berth_tensor_dense(matrix->bits == 4 ? BERTH_U4 : BERTH_U8, 2,
                                      (int64_t[]){matrix->columns, matrix->depth}, NULL);
        weights->buffer = buffer;
    }
    *weights = berth_tensor_swap(*weights, 0, 1);
    return berth_matrix_as_filter(weights);
}

static void lower_product(berth_planner *planner, const berth_node *node) {
    (void)node;
    const berth_tensor x = berth_planner_input(planner, 0);
    const berth_tensor y = berth_lower_linear(planner, x, berth_lower_filter(planner));
    const berth_tensor bias =
        berth_planner_vector(planner, berth_planner_optional(planner, BIAS), y.dims[y.rank - 1]);
    berth_planner_output(planner, 0, berth_lower_add(planner, y, bias));
}

/* Of GatherBlockQuantized. */
enum { TABLE, INDICES };

static int axis_of(const berth_node *node, const char *name, int64_t absent) {
    const int rank = node->inputs[TABLE]->rank;
    const int64_t axis = berth_node_int(node, name, absent);
    return axis < -rank || axis >= rank ? BERTH_UNKNOWN : (int)(axis < 0 ? axis + rank : axis);
}

static const char *objection_to_gather(const berth_node *node) {
    const berth_value *table = node->inputs[TABLE];
    const int gathered = axis_of(node, "gather_axis", 0);
    const int quantized = axis_of(node, "quantize_axis", 1);
    if (!table->constant || gathered < 0 || quantized < 0 || gathered == quantized)
        return "its table must be a constant, with different axes for rows and blocks";
    if (table->type == BERTH_U8 && (gathered != 0 || quantized != table->rank - 1))
        return "its bytes must have rows along the first axis, and blocks along the last";
    return is_size(berth_node_int(node, "block_size", 128)) ? objection_to_bits(node)
                                                            : "its block_size is out of range";
}

/* The rows of an input as floats, with two for each byte if it is packed. */
static berth_tensor gather_fields(berth_planner *planner, int input, bool packed) {
    const int axis = axis_of(planner->node, "gather_axis", 0);
    const berth_tensor table = berth_planner_input(planner, input);
    const berth_value *codes = planner->node->inputs[TABLE];
    BERTH_EXPECT(planner, table.rank == codes->rank && table.dims[axis] == codes->dims[axis],
                 "input %d, of shape %s, lacks an entry for each row", input,
                 berth_planner_describe(planner, &table));
    berth_tensor rows = berth_lower_lookup(
        planner, table, axis, berth_tensor_shared(berth_planner_input(planner, INDICES)));
    if (!packed)
        return berth_lower_cast(planner, rows, BERTH_F32);
    float *halves = berth_planner_allocate(planner, 2 * 256, sizeof *halves);
    for (int i = 0; i < 2 * 256; i++)
        halves[i] = berth_field_at(&(uint8_t){(uint8_t)(i / 2)}, 4, i % 2);
    const berth_tensor pairs = berth_lower_lookup(
        planner, berth_planner_constant(planner, BERTH_F32, 2, (int64_t[]){256, 2}, halves), 0,
        berth_lower_cast(planner, rows, BERTH_I32));
    rows.dims[rows.rank - 1] *= 2;
    return berth_planner_reshape(planner, pairs, rows.rank, rows.dims);
}

static void lower_gather(berth_planner *planner, const berth_node *node) {
    const int64_t bits = berth_node_int(node, "bits", 4);
    const int64_t block = berth_node_int(node, "block_size", 128);
    const bool bytes = !node->inputs[TABLE]->widened;
    berth_tensor x = gather_fields(planner, TABLE, bytes && bits == 4);
    const berth_tensor scales = gather_fields(planner, SCALES, false);
    int axis = axis_of(node, "quantize_axis", 1);
    if (axis > axis_of(node, "gather_axis", 0))
        axis += x.rank - node->inputs[TABLE]->rank;
    berth_tensor zero_points = berth_planner_scalar(planner, bytes ? (float)(1 << (bits - 1)) : 0);
    if (berth_node_input(node, ZERO_POINTS)) {
        zero_points = gather_fields(planner, ZERO_POINTS, bytes && bits == 4);
        /* The last byte may be half empty. */
        zero_points.dims[axis] = berth_min(zero_points.dims[axis], scales.dims[axis]);
        zero_points = berth_lower_blocks(planner, zero_points, &x, axis, block);
    }
    x = berth_lower_binary(planner, BERTH_SUBTRACT, x, zero_points);
    berth_planner_output(planner, 0,
                         berth_lower_binary(planner, BERTH_MULTIPLY, x,
                                            berth_lower_blocks(planner, scales, &x, axis, block)));
}

const berth_operator berth_block_operators[] = {
    {"MatMulNBits", 1, "K N accuracy_level bits block_size weight_prepacked", BERTH_MICROSOFT,
     .lower = lower_product, .objection = objection_to_product, .filter = block_filter},
    {"GatherBlockQuantized", 1, "bits block_size gather_axis quantize_axis",
     BERTH_MICROSOFT | BERTH_ANY_TYPE, .lower = lower_gather, .objection = objection_to_gather},
    {0},
};

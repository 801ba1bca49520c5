/* Operators that choose by an element's place: Trilu, OneHot, ArgMax and ArgMin. */
#include "graph/planner.h"

static berth_tensor choose(berth_planner *planner, berth_tensor condition, berth_tensor yes,
                           berth_tensor no) {
    return berth_lower_map(planner, (berth_function){.kind = BERTH_WHERE}, yes.type, 3,
                           (berth_tensor[]){condition, yes, no});
}

static void lower_triangle(berth_planner *planner, const berth_node *node) {
    const berth_tensor x = berth_planner_input(planner, 0);
    const berth_ints diagonal = berth_planner_ints(planner, NULL, 1);
    BERTH_EXPECT(planner, x.rank >= 2 && diagonal.count <= 1, "it needs matrices and one diagonal");
    if (berth_tensor_count(&x) == 0) {
        berth_planner_output(planner, 0, x);
        return;
    }
    const bool upper = berth_node_int(node, "upper", 1);
    const berth_tensor band = berth_planner_band(planner, x.dims[x.rank - 2], x.dims[x.rank - 1],
                                                 upper ? diagonal.at[0] : INT64_MIN,
                                                 upper ? INT64_MAX : diagonal.at[0], 1, 0);
    berth_planner_output(planner, 0,
                         choose(planner, berth_lower_cast(planner, band, BERTH_BOOL), x,
                                berth_planner_zero(planner, x.type)));
}

static int64_t depth_of(berth_planner *planner) {
    int64_t count = 0;
    const void *data = berth_planner_elements(planner, 1, &count);
    BERTH_EXPECT(planner, count == 1, "its depth must be one number");
    const double depth = planner->node->inputs[1]->type == BERTH_F32
                             ? *(const float *)data
                             : (double)berth_planner_ints(planner, NULL, 1).at[0];
    BERTH_EXPECT(planner, depth >= 1 && depth <= (double)BERTH_MAX_ELEMENTS,
                 "it can't have a depth of %g", depth);
    return (int64_t)depth;
}

static void lower_one_hot(berth_planner *planner, const berth_node *node) {
    berth_tensor indices = berth_lower_cast(planner, berth_planner_input(planner, 0), BERTH_I64);
    const int rank = indices.rank + 1;
    const int axis = berth_planner_axis(planner, berth_node_int(node, "axis", -1), rank);
    const int64_t depth = depth_of(planner);
    int64_t dims[BERTH_MAX_RANK + 1];
    for (int i = 0; i < rank; i++)
        dims[i] = i == axis ? depth : indices.dims[i - (i > axis)];
    berth_planner_check_shape(planner, rank, dims);
    dims[axis] = 1;

    const berth_element type = berth_type_for_places(depth);
    indices = berth_tensor_shared(
        berth_lower_cast(planner, berth_planner_reshape(planner, indices, rank, dims), type));
    const berth_tensor counted = berth_planner_multiples(planner, type, depth + 1, 1);
    const berth_tensor negative =
        berth_lower_binary(planner, BERTH_LESS, indices, berth_planner_zero(planner, type));
    indices = choose(planner, negative,
                     berth_lower_add(planner, indices, berth_tensor_slice(counted, 0, depth, 1, 1)),
                     indices);
    const berth_tensor places =
        berth_planner_along(planner, berth_tensor_slice(counted, 0, 0, depth, 1), axis, rank);
    const berth_tensor values = berth_tensor_shared(
        berth_planner_reshape(planner, berth_planner_input(planner, 2), 1, (int64_t[]){2}));
    berth_planner_output(planner, 0,
                         choose(planner, berth_lower_binary(planner, BERTH_EQUAL, indices, places),
                                berth_tensor_slice(values, 0, 1, 1, 1),
                                berth_tensor_slice(values, 0, 0, 1, 1)));
}

static const char *objection_to_one_hot(const berth_node *node) {
    const berth_value *depth = berth_node_input(node, 1);
    return depth && berth_element_bits(depth->type) > 8 ? NULL : "its depth is a byte";
}

/* Many rows that are shorter are searched faster as columns. */
enum { SHORT_ROW = 128 };

/* The first or last place of those that the extreme does not beat. So a NaN gives a valid index. */
static void lower_extreme_place(berth_planner *planner, const berth_node *node) {
    berth_tensor x = berth_planner_input(planner, 0);
    const int axis = berth_planner_axis(planner, berth_node_int(node, "axis", 0), x.rank);
    const int64_t count = x.dims[axis];
    BERTH_EXPECT(planner, count > 0, "its axis is empty");
    x = berth_element_bytes(x.type) == 1 ? berth_lower_cast(planner, x, BERTH_F32) : x;
    if (x.strides[axis] == 1 && count < SHORT_ROW && berth_tensor_count(&x) > count * SHORT_ROW) {
        berth_order order = berth_order_ending_in(berth_tensor_order(&x), x.rank, axis);
        for (int i = 1; i < x.rank; i++)
            order = berth_order_ending_in(order, x.rank, order.axes[0]);
        x = berth_planner_arrange(planner, x, &order);
    }
    x = berth_tensor_shared(x);
    const bool largest = node->op->variant == BERTH_REDUCE_MAX;
    const berth_tensor extreme =
        berth_lower_reduce(planner, (berth_reduction)node->op->variant, x, 1U << axis);
    const berth_tensor beaten =
        berth_lower_binary(planner, BERTH_LESS, largest ? x : extreme, largest ? extreme : x);

    const bool last = berth_node_int(node, "select_last_index", 0);
    const berth_tensor places =
        berth_planner_multiples(planner, berth_type_for_places(count), count, 1);
    berth_tensor y =
        choose(planner, beaten, berth_tensor_slice(places, 0, last ? 0 : count - 1, 1, 1),
               berth_planner_along(planner, places, axis, x.rank));
    y = berth_lower_reduce(planner, last ? BERTH_REDUCE_MAX : BERTH_REDUCE_MIN, y, 1U << axis);

    berth_tensor shape = {0};
    for (int i = 0; i < y.rank; i++)
        if (i != axis || berth_node_int(node, "keepdims", 1))
            shape.dims[shape.rank++] = y.dims[i];
    y = berth_planner_reshape(planner, y, shape.rank, shape.dims);
    berth_planner_output(planner, 0, berth_lower_cast(planner, y, BERTH_I64));
}

static bool searches_rows(const berth_node *node) {
    const berth_value *x = node->inputs[0];
    const int64_t axis = berth_node_int(node, "axis", 0);
    for (int i = x->rank - 1; i > 0 && i != axis && i - x->rank != axis; i--)
        if (x->dims[i] != 1)
            return false;
    return true;
}

#define EXTREME "axis keepdims select_last_index"

const berth_operator berth_selection_operators[] = {
    {"Trilu", 14, "upper", BERTH_ANY_TYPE, 1 << 1, .lower = lower_triangle,
     .slower_than_ort = berth_always},
    {"OneHot", 11, "axis", BERTH_ANY_TYPE, 1 << 1, lower_one_hot,
     .objection = objection_to_one_hot},
    {"ArgMax", 1, EXTREME, BERTH_ANY_TYPE, .lower = lower_extreme_place,
     .variant = BERTH_REDUCE_MAX, .slower_than_ort = searches_rows},
    {"ArgMin", 1, EXTREME, BERTH_ANY_TYPE, .lower = lower_extreme_place,
     .variant = BERTH_REDUCE_MIN, .slower_than_ort = searches_rows},
    {0},
};

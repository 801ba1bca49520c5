/* CumSum, as sums within short blocks, and then the same over the blocks' totals. */
#include "graph/planner.h"

enum { BLOCK = 8, MOST_LEVELS = 14 /* for BERTH_MAX_ELEMENTS */ };

/* Both are dense. */
static void add_to(berth_planner *planner, berth_tensor sum, berth_tensor addend) {
    berth_planner_emit(planner, &(berth_step){.kind = BERTH_STEP_MAP,
                                              BERTH_INPUTS(sum, addend),
                                              BERTH_OUTPUTS(sum),
                                              .function = {.kind = BERTH_ADD}});
}

static berth_tensor row_of(berth_tensor x, int64_t row) {
    return berth_tensor_slice(x, 0, row, 1, 1);
}

/* From [1, n, outer, inner] to [place in the block, block, outer, inner]. */
static berth_tensor sum_in_blocks(berth_planner *planner, berth_tensor x) {
    const int64_t count = x.dims[1];
    const int64_t dims[] = {berth_min(count, BLOCK), berth_divide_up(count, BLOCK), x.dims[2],
                            x.dims[3]};
    const berth_tensor y = berth_tensor_shared(berth_planner_new(planner, x.type, 4, dims, NULL));
    for (int64_t i = 0; i < dims[0]; i++) {
        const int64_t filled = berth_divide_up(count - i, BLOCK);
        berth_planner_copy(planner, berth_tensor_slice(x, 1, i, filled, BLOCK),
                           berth_tensor_slice(row_of(y, i), 1, 0, filled, 1));
        berth_planner_copy(planner, berth_planner_zero(planner, x.type),
                           berth_tensor_slice(row_of(y, i), 1, filled, dims[1] - filled, 1));
        if (i > 0)
            add_to(planner, row_of(y, i), row_of(y, i - 1));
    }
    return y;
}

/* The first `count` sums of the blocks, as a dense [1, count, outer, inner]. */
static berth_tensor unblock(berth_planner *planner, berth_tensor y, int64_t count) {
    const int64_t dims[] = {1, y.dims[0] * y.dims[1], y.dims[2], y.dims[3]};
    y = berth_planner_reshape(planner, berth_tensor_swap(y, 0, 1), 4, dims);
    return berth_tensor_slice(y, 1, 0, count, 1);
}

static berth_tensor running_sums(berth_planner *planner, berth_tensor x) {
    berth_tensor levels[MOST_LEVELS] = {sum_in_blocks(planner, x)};
    int top = 0;
    for (; levels[top].dims[1] > 1; top++)
        levels[top + 1] = sum_in_blocks(planner, row_of(levels[top], BLOCK - 1));
    for (; top > 0; top--) {
        const int64_t count = levels[top - 1].dims[1] - 1;
        const berth_tensor later = berth_tensor_slice(levels[top - 1], 1, 1, count, 1);
        berth_planner_copy(
            planner, berth_lower_add(planner, later, unblock(planner, levels[top], count)), later);
    }
    return unblock(planner, levels[0], x.dims[1]);
}

static void lower_cumulative_sum(berth_planner *planner, const berth_node *node) {
    const berth_tensor x = berth_planner_input(planner, 0);
    const berth_ints listed = berth_planner_ints(planner, NULL, 1);
    BERTH_EXPECT(planner, listed.count == 1, "it needs one axis");
    const int axis = berth_planner_axis(planner, listed.at[0], x.rank);
    const int64_t dims[] = {1, berth_tensor_span(&x, 0, axis), x.dims[axis],
                            berth_tensor_span(&x, axis + 1, x.rank)};
    const berth_tensor y = berth_planner_new(planner, x.type, x.rank, x.dims, NULL);
    berth_tensor from = berth_tensor_swap(berth_planner_reshape(planner, x, 4, dims), 1, 2);
    berth_tensor to = berth_tensor_swap(berth_planner_reshape(planner, y, 4, dims), 1, 2);
    const int64_t count = dims[2];
    if (berth_node_int(node, "reverse", 0)) {
        from = berth_tensor_slice(from, 1, count - 1, count, -1);
        to = berth_tensor_slice(to, 1, count - 1, count, -1);
    }
    const int64_t zeros = berth_node_int(node, "exclusive", 0) && count > 0;
    berth_planner_copy(planner, berth_planner_zero(planner, x.type),
                       berth_tensor_slice(to, 1, 0, zeros, 1));
    from = berth_tensor_slice(from, 1, 0, count - zeros, 1);
    if (berth_tensor_count(&from) > 0)
        berth_planner_copy(planner, running_sums(planner, from),
                           berth_tensor_slice(to, 1, zeros, count - zeros, 1));
    berth_planner_output(planner, 0, y);
}

/* Floats would be rounded in another order than in ORT, which shows over a long axis. */
static const char *objection_to_cumulative_sum(const berth_node *node) {
    return berth_element_is_float(node->inputs[0]->type)
               ? "Berth runs this operator only on integers"
               : NULL;
}

const berth_operator berth_scan_operators[] = {
    {"CumSum", 11, "exclusive reverse", BERTH_ANY_TYPE, 1 << 1, lower_cumulative_sum,
     .objection = objection_to_cumulative_sum, .slower_than_ort = berth_always},
    {0},
};

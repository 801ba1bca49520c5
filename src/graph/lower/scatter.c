/* ScatterND and ScatterElements with constant indices, as exporters write an assignment to a slice.
 * Each row of the result is gathered from the data or from the updates. */
#include "graph/planner.h"

#include <inttypes.h>

typedef struct scatter {
    const void *indices;
    berth_element index_type;
    int64_t rows;
    int64_t *sources; /* for each row; those from `rows` on are updates */
} scatter;

static scatter begin(berth_planner *planner, int64_t rows) {
    int64_t count = 0;
    scatter s = {berth_planner_elements(planner, 1, &count), planner->node->inputs[1]->type, rows};
    s.sources = berth_planner_allocate(planner, (size_t)rows, sizeof *s.sources);
    for (int64_t row = 0; row < rows; row++)
        s.sources[row] = row;
    return s;
}

static int64_t index_at(berth_planner *planner, const scatter *s, int64_t place, int64_t size) {
    const int64_t index = s->index_type == BERTH_I32 ? ((const int32_t *)s->indices)[place]
                                                     : ((const int64_t *)s->indices)[place];
    BERTH_EXPECT(planner, index >= -size && index < size,
                 "index %" PRId64 " is outside an axis of %" PRId64, index, size);
    return index < 0 ? index + size : index;
}

static void finish(berth_planner *planner, const scatter *s, berth_tensor x, berth_tensor updates,
                   int64_t count, int64_t length) {
    berth_tensor y = berth_lower_join(
        planner, berth_planner_reshape(planner, x, 2, (int64_t[]){s->rows, length}),
        berth_planner_reshape(planner, updates, 2, (int64_t[]){count, length}), 0, NULL);
    y = berth_lower_lookup(planner, y, 0,
                           berth_planner_constant(planner, BERTH_I64, 1, &s->rows, s->sources));
    berth_planner_output(planner, 0, berth_planner_reshape(planner, y, x.rank, x.dims));
}

static void lower_scatter_nd(berth_planner *planner, const berth_node *node) {
    (void)node;
    const berth_tensor x = berth_planner_input(planner, 0);
    const berth_tensor indices = berth_planner_input(planner, 1);
    BERTH_EXPECT(planner, indices.rank > 0 && indices.dims[indices.rank - 1] <= x.rank,
                 "indices %s don't suit data %s", berth_planner_describe(planner, &indices),
                 berth_planner_describe(planner, &x));
    const int axes = (int)indices.dims[indices.rank - 1];
    const int64_t count = berth_tensor_span(&indices, 0, indices.rank - 1);
    const scatter s = begin(planner, berth_tensor_span(&x, 0, axes));
    for (int64_t i = 0; i < count; i++) {
        int64_t row = 0;
        for (int axis = 0; axis < axes; axis++)
            row = row * x.dims[axis] + index_at(planner, &s, i * axes + axis, x.dims[axis]);
        s.sources[row] = s.rows + i;
    }
    finish(planner, &s, x, berth_planner_input(planner, 2), count,
           berth_tensor_span(&x, axes, x.rank));
}

static void lower_scatter_elements(berth_planner *planner, const berth_node *node) {
    const berth_tensor x = berth_planner_input(planner, 0);
    const berth_tensor indices = berth_planner_input(planner, 1);
    const berth_tensor updates = berth_planner_input(planner, 2);
    const int chosen = berth_planner_axis(planner, berth_node_int(node, "axis", 0), x.rank);
    bool fits = indices.rank == x.rank && berth_tensor_same_dims(&indices, &updates);
    for (int i = 0; i < x.rank && fits; i++)
        fits = i == chosen || indices.dims[i] <= x.dims[i];
    BERTH_EXPECT(planner, fits, "indices %s and updates %s don't suit data %s",
                 berth_planner_describe(planner, &indices),
                 berth_planner_describe(planner, &updates), berth_planner_describe(planner, &x));
    const int64_t count = berth_tensor_count(&indices);
    const scatter s = begin(planner, berth_tensor_count(&x));
    for (int64_t i = 0; i < count; i++) {
        int64_t row = 0, stride = 1, rest = i;
        for (int axis = x.rank - 1; axis >= 0; axis--) {
            row += stride * (axis == chosen ? index_at(planner, &s, i, x.dims[axis])
                                            : rest % indices.dims[axis]);
            rest /= indices.dims[axis];
            stride *= x.dims[axis];
        }
        s.sources[row] = s.rows + i;
    }
    finish(planner, &s, x, updates, count, 1);
}

static const char *objection_to_scatter(const berth_node *node) {
    const berth_value *indices = berth_node_input(node, 1);
    return indices && indices->constant && berth_node_choice(node, "reduction", "none") == 0
               ? NULL
               : "Berth has this operator only with constant indices and no reduction";
}

const berth_operator berth_scatter_operators[] = {
    {"ScatterND", 11, "reduction", BERTH_ANY_TYPE, 1 << 1, lower_scatter_nd,
     .objection = objection_to_scatter, .slower_than_ort = berth_always},
    {"ScatterElements", 11, "axis reduction", BERTH_ANY_TYPE, 1 << 1, lower_scatter_elements,
     .objection = objection_to_scatter, .slower_than_ort = berth_always},
    {0},
};

/* GatherElements and GatherND, as one gather of rows. */
#include "graph/planner.h"

#include <inttypes.h>

/* Takes a row of x for each place of `shape`. Along each of x's first `axes` axes, that row lies at
 * the given coordinate, or else at the place's own. The result is [places, the rest of x]. */
static berth_tensor pick_rows(berth_planner *planner, berth_tensor x, int axes,
                              const berth_tensor *coordinates, const berth_tensor *shape) {
    const int64_t rows = berth_tensor_span(&x, 0, axes);
    const berth_element type = rows <= INT32_MAX ? BERTH_I32 : BERTH_I64;
    int given = 0;
    for (int i = 0; i < axes; i++)
        given += coordinates[i].buffer != NULL;
    berth_tensor offsets = {0};
    /* The small terms are added first. */
    for (int pass = 0; pass < 2; pass++)
        for (int i = 0; i < axes; i++) {
            berth_tensor term = coordinates[i];
            if (term.buffer ? pass == 0 : pass == 1 || x.dims[i] == 1)
                continue;
            if (term.buffer && given == 1 && x.dims[i] == rows && !offsets.buffer) {
                offsets = term;
                continue;
            }
            const berth_tensor table = berth_planner_multiples(planner, type, x.dims[i],
                                                               berth_tensor_span(&x, i + 1, axes));
            /* The lookup checks each coordinate against its own axis. */
            term = term.buffer ? berth_lower_lookup(planner, table, 0, term)
                               : berth_planner_along(planner, table, i, shape->rank);
            offsets = berth_lower_add(planner, term, offsets);
        }
    offsets = berth_planner_reshape(planner, offsets, 1, (int64_t[]){berth_tensor_count(shape)});
    x = berth_planner_reshape(planner, x, 2,
                              (int64_t[]){rows, berth_tensor_span(&x, axes, x.rank)});
    return berth_lower_lookup(planner, x, 0, offsets);
}

static void lower_gather_elements(berth_planner *planner, const berth_node *node) {
    berth_tensor x = berth_planner_input(planner, 0);
    const berth_tensor indices = berth_planner_input(planner, 1);
    const int axis = berth_planner_axis(planner, berth_node_int(node, "axis", 0), x.rank);
    bool fits = indices.rank == x.rank;
    for (int i = 0; i < x.rank && fits; i++)
        fits = i == axis || indices.dims[i] <= x.dims[i];
    BERTH_EXPECT(planner, fits, "indices %s don't suit data %s",
                 berth_planner_describe(planner, &indices), berth_planner_describe(planner, &x));
    for (int i = 0; i < x.rank; i++)
        x = i == axis ? x : berth_tensor_slice(x, i, 0, indices.dims[i], 1);

    /* Indices that were expanded along the last axes pick whole rows. */
    berth_tensor picks = indices;
    while (picks.rank > axis + 1 && picks.dims[picks.rank - 1] > 0 &&
           (picks.dims[picks.rank - 1] == 1 || picks.strides[picks.rank - 1] == 0))
        picks.rank--;
    berth_tensor coordinates[BERTH_MAX_RANK] = {0};
    coordinates[axis] = picks;
    x = pick_rows(planner, x, picks.rank, coordinates, &picks);
    berth_planner_output(planner, 0, berth_planner_reshape(planner, x, indices.rank, indices.dims));
}

static void lower_gather_nd(berth_planner *planner, const berth_node *node) {
    berth_tensor x = berth_planner_input(planner, 0);
    const berth_tensor indices = berth_tensor_shared(berth_planner_input(planner, 1));
    const int64_t batch = berth_node_int(node, "batch_dims", 0);
    const int last = indices.rank - 1;
    bool fits = batch >= 0 && batch <= last && indices.dims[last] > 0 &&
                indices.dims[last] <= x.rank - batch;
    for (int i = 0; fits && i < batch; i++)
        fits = indices.dims[i] == x.dims[i];
    BERTH_EXPECT(planner, fits, "indices %s don't suit data %s with %" PRId64 " axes of batches",
                 berth_planner_describe(planner, &indices), berth_planner_describe(planner, &x),
                 batch);
    const int axes = (int)(batch + indices.dims[last]);
    berth_tensor coordinates[BERTH_MAX_RANK] = {0};
    for (int i = (int)batch; i < axes; i++)
        coordinates[i] = berth_planner_reshape(
            planner, berth_tensor_slice(indices, last, i - batch, 1, 1), last, indices.dims);

    berth_ints dims = {0};
    for (int i = 0; i < last; i++)
        dims.at[dims.count++] = indices.dims[i];
    for (int i = axes; i < x.rank; i++)
        dims.at[dims.count++] = x.dims[i];
    x = pick_rows(planner, x, axes, coordinates, &coordinates[batch]);
    berth_planner_output(planner, 0, berth_planner_reshape(planner, x, dims.count, dims.at));
}

const berth_operator berth_indexing_operators[] = {
    {"GatherElements", 11, "axis", BERTH_ANY_TYPE, .lower = lower_gather_elements,
     .slower_than_ort = berth_always},
    {"GatherND", 11, "batch_dims", BERTH_ANY_TYPE, .lower = lower_gather_nd},
    {0},
};

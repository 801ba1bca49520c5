/* GridSample, as a weighted gather whose indices and weights are computed from the grid. */
#include "graph/planner.h"

#define MODES "linear bilinear nearest"
enum { NEAREST = 2 };
#define PADDINGS "zeros border reflection"
enum { ZEROS, BORDER, REFLECTION };
/* Of zeros around the image, so that both taps of a point that is far outside fall on them. */
enum { MARGIN = 2 };

/* Along one axis: each is [taps, batch, points]. Only a linear sampler has weights. */
typedef struct axis_taps {
    berth_tensor places, weights;
} axis_taps;

static berth_tensor apply(berth_planner *planner, berth_function_kind kind, berth_tensor x) {
    return berth_lower_unary(planner, (berth_function){.kind = kind}, x);
}

static berth_tensor shift(berth_planner *planner, berth_tensor x, float addend) {
    return berth_lower_add(planner, x, berth_planner_scalar(planner, addend));
}

static berth_tensor clamp(berth_planner *planner, berth_tensor x, int64_t least, int64_t most) {
    return berth_lower_unary(planner, (berth_function){BERTH_CLAMP, (float)least, (float)most}, x);
}

static berth_tensor for_each_tap(berth_planner *planner, const float *pair) {
    return berth_planner_constant(planner, BERTH_F32, 3, (int64_t[]){2, 1, 1}, pair);
}

/* Folds the line onto [start, start + span]. */
static berth_tensor reflect(berth_planner *planner, berth_tensor x, float start, float span) {
    x = berth_tensor_shared(shift(planner, x, -start));
    berth_tensor turns = apply(planner, BERTH_ROUND, berth_lower_scale(planner, x, 0.5F / span));
    x = berth_lower_add(planner, berth_lower_scale(planner, turns, -2 * span), x);
    return shift(planner, apply(planner, BERTH_ABS, x), start);
}

/* Places count from the start of the margin, if there is one. */
static axis_taps taps_along(berth_planner *planner, berth_tensor x, int64_t size, int padding) {
    const bool corners = berth_node_int(planner->node, "align_corners", 0);
    const float span = (float)(size - corners), start = corners ? 0 : -0.5F;
    x = shift(planner, berth_lower_scale(planner, shift(planner, x, 1), span / 2), start);
    const bool nearest = berth_node_choice(planner->node, "mode", MODES) == NEAREST;
    /* A tie goes to the even place before it is reflected. */
    if (padding == REFLECTION && size > 1)
        x = reflect(planner, nearest ? apply(planner, BERTH_ROUND, x) : x, start, span);
    const int64_t margin = padding == ZEROS ? MARGIN : 0;
    x = clamp(planner, x, -margin, size - !margin);
    if (nearest)
        return (axis_taps){shift(planner, apply(planner, BERTH_ROUND, x), (float)margin)};

    static const float starts[] = {0, 1, MARGIN, MARGIN + 1}, slopes[] = {-1, 1}, ends[] = {1, 0};
    x = berth_tensor_shared(x);
    const berth_tensor whole = berth_tensor_shared(apply(planner, BERTH_FLOOR, x));
    const berth_tensor operands[] = {berth_lower_binary(planner, BERTH_SUBTRACT, x, whole),
                                     for_each_tap(planner, slopes), for_each_tap(planner, ends)};
    const berth_tensor weights = berth_lower_map(
        planner, (berth_function){.kind = BERTH_MULTIPLY_ADD}, BERTH_F32, 3, operands);
    x = berth_lower_add(planner, whole, for_each_tap(planner, margin ? starts + 2 : starts));
    return (axis_taps){clamp(planner, x, 0, size + 2 * margin - 1), weights};
}

static berth_tensor with_margin(berth_planner *planner, berth_tensor x, const berth_order *order) {
    const int64_t dims[] = {x.dims[0], x.dims[1], x.dims[2] + 2 * MARGIN, x.dims[3] + 2 * MARGIN};
    const berth_tensor y = berth_planner_new(planner, BERTH_F32, 4, dims, order);
    const berth_tensor zero = berth_planner_zero(planner, BERTH_F32);
    berth_tensor inside = y;
    for (int axis = 2; axis < 4; axis++) {
        berth_planner_copy(planner, zero, berth_tensor_slice(inside, axis, 0, MARGIN, 1));
        berth_planner_copy(planner, zero,
                           berth_tensor_slice(inside, axis, dims[axis] - MARGIN, MARGIN, 1));
        inside = berth_tensor_slice(inside, axis, MARGIN, x.dims[axis], 1);
    }
    berth_planner_copy(planner, x, inside);
    return y;
}

/* Every tap of a column with every tap of a row, as [taps, batch x points]. */
static berth_tensor cross(berth_planner *planner, berth_function_kind kind, berth_tensor down,
                          berth_tensor across) {
    const int64_t *dims = down.dims;
    const int64_t points = dims[1] * dims[2];
    const berth_tensor y = berth_lower_binary(
        planner, kind, berth_planner_reshape(planner, down, 3, (int64_t[]){dims[0], 1, points}),
        berth_planner_reshape(planner, across, 2, (int64_t[]){dims[0], points}));
    return berth_planner_reshape(planner, y, 2, (int64_t[]){dims[0] * dims[0], points});
}

static berth_tensor taps_innermost(berth_planner *planner, berth_tensor x) {
    return berth_planner_arrange(planner, berth_tensor_swap(x, 0, 1), NULL);
}

static void lower_grid_sample(berth_planner *planner, const berth_node *node) {
    berth_tensor x = berth_planner_input(planner, 0);
    const berth_tensor grid = berth_tensor_shared(berth_planner_input(planner, 1));
    BERTH_EXPECT(planner,
                 x.rank == 4 && grid.rank == 4 && grid.dims[0] == x.dims[0] && grid.dims[3] == 2 &&
                     x.dims[2] > 0 && x.dims[3] > 0,
                 "a grid %s can't sample images %s", berth_planner_describe(planner, &grid),
                 berth_planner_describe(planner, &x));
    const int padding = berth_node_choice(node, "padding_mode", PADDINGS);
    const int64_t points[] = {1, grid.dims[0], grid.dims[1] * grid.dims[2]};
    axis_taps taps[2];
    for (int i = 0; i < 2; i++) {
        berth_tensor line =
            berth_planner_arrange(planner, berth_tensor_slice(grid, 3, i, 1, 1), NULL);
        taps[i] = taps_along(planner, berth_planner_reshape(planner, line, 3, points),
                             x.dims[3 - i], padding);
    }
    const berth_order order =
        x.dims[1] <= BERTH_MOST_PLANES ? (berth_order){{1, 0, 2, 3}} : (berth_order){{0, 2, 3, 1}};
    x = padding == ZEROS ? with_margin(planner, x, &order)
                         : berth_planner_arrange(planner, x, &order);

    const int64_t pixels = x.dims[0] * x.dims[2] * x.dims[3];
    const berth_element type = berth_type_for_places(pixels);
    const berth_tensor width =
        berth_tensor_slice(berth_planner_multiples(planner, type, 2, x.dims[3]), 0, 1, 1, 1);
    const berth_tensor images =
        berth_planner_multiples(planner, type, x.dims[0], x.dims[2] * x.dims[3]);
    berth_tensor indices = berth_lower_binary(
        planner, BERTH_MULTIPLY, berth_lower_cast(planner, taps[1].places, type), width);
    indices = berth_lower_add(planner, indices, berth_planner_along(planner, images, 1, 3));
    indices = cross(planner, BERTH_ADD, indices, berth_lower_cast(planner, taps[0].places, type));
    indices = taps_innermost(
        planner, type == BERTH_F32 ? berth_lower_cast(planner, indices, BERTH_I32) : indices);
    berth_tensor weights = taps[0].weights;
    if (weights.buffer)
        weights = taps_innermost(planner, cross(planner, BERTH_MULTIPLY, taps[1].weights, weights));

    const int64_t dims[] = {x.dims[1], grid.dims[0], grid.dims[1], grid.dims[2]};
    x = berth_planner_reshape(planner, berth_tensor_swap(x, 0, 1), 2, (int64_t[]){dims[0], pixels});
    x = berth_planner_reshape(planner, berth_lower_gather(planner, x, 1, indices, weights), 4,
                              dims);
    berth_planner_output(planner, 0, berth_tensor_swap(x, 0, 1));
}

static const char *objection_to_grid_sample(const berth_node *node) {
    if (berth_node_choice(node, "mode", MODES) < 0 ||
        berth_node_choice(node, "padding_mode", PADDINGS) < 0)
        return "Berth lacks its mode";
    const berth_value *grid = berth_node_input(node, 1);
    return node->version < 20 || node->inputs[0]->rank == 4 || (grid && grid->rank == 4)
               ? NULL
               : "Berth samples only images of two dimensions";
}

/* We copy the whole image first, and ORT has a fast path for the default modes. */
static bool is_slower_than_ort(const berth_node *node) {
    enum { MOST_PIXELS_FOR_A_POINT = 8 };
    const berth_value *x = node->inputs[0];
    const int64_t pixels = berth_value_count(x), points = berth_value_count(node->outputs[0]);
    const bool known = pixels != BERTH_UNKNOWN && points != BERTH_UNKNOWN;
    if (berth_node_choice(node, "mode", MODES) == NEAREST ||
        berth_node_choice(node, "padding_mode", PADDINGS) != ZEROS)
        return known && pixels / MOST_PIXELS_FOR_A_POINT > points;
    return !known || x->dims[1] <= BERTH_MOST_PLANES || pixels > points;
}

const berth_operator berth_grid_sample_operators[] = {
    {"GridSample", 16, "align_corners mode padding_mode", .lower = lower_grid_sample,
     .objection = objection_to_grid_sample, .slower_than_ort = is_slower_than_ort},
    {0},
};

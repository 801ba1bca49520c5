/* A rough model of what each form of a filter costs, in cycles of one core. */
#include "ops/cpu/filter.h"

#include <math.h>

/* A block of a panel this deep stays in the first cache while rows stream past it. */
enum { DEEPEST_BLOCK = 384, SHALLOWEST_BLOCK = 96 };
/* Below these, scaling the rows costs more than 16-bit products save. */
enum { LEAST_NARROW_COLUMNS = 64, LEAST_NARROW_DEPTH = 32 };

static const double vectors_per_cycle = 2;
static const double narrow_speedup = 1.55;
static const double bytes_per_cycle = 6; /* from main memory */
/* For one vector at one point of a tile. */
static const double input_transform_cycles = 3.5;
static const double output_transform_cycles = 3;
static const double narrowing_cycles = 2;
static const double packing_cycles = 2; /* for one float */

static berth_packing matrix_packing(const berth_kernels *kernels, bool narrow,
                                    const berth_tensor *filter, const berth_window *window) {
    berth_packing packing = {
        .form = BERTH_FORM_MATRIX,

        .vector = kernels->vector,
        .panel = kernels->panel,
        .groups = filter->dims[BERTH_FILTER_GROUP],
        .columns = berth_tensor_span(filter, BERTH_FILTER_SPREAD, BERTH_FILTER_Y),
        .depth = berth_tensor_span(filter, BERTH_FILTER_Y, BERTH_FILTER_RANK),
    };
    packing.narrow =
        narrow && packing.columns >= LEAST_NARROW_COLUMNS && packing.depth >= LEAST_NARROW_DEPTH;
    int64_t blocks = berth_divide_up(packing.depth, DEEPEST_BLOCK << packing.narrow);
    packing.block_depth =
        berth_round_up(berth_divide_up(packing.depth, blocks), BERTH_WIDEST_VECTOR);
    /* A dilated window, or one over a single pixel, may lie mostly in the padding, which blocks
     * within one tap can skip. */
    bool dilated = window->y.dilation > 1 || window->x.dilation > 1 ||
                   (window->x.taps > 1 && window->x.output == 1);
    for (int64_t depth = SHALLOWEST_BLOCK; dilated && depth <= DEEPEST_BLOCK;
         depth += BERTH_WIDEST_VECTOR)
        if (filter->dims[BERTH_FILTER_INPUT] % depth == 0)
            packing.block_depth = depth;
    return packing;
}

/* Networks halve an image's side as they double its channels. Signals are long. */
static berth_window_axis likely_axis(berth_window_axis axis, int64_t channels, bool is_signal) {
    enum { SIDE_TIMES_CHANNELS = 3584, SHORTEST = 8, LONGEST = 128, SIGNAL = 512 };
    if (axis.output < 0)
        axis.output = is_signal
                          ? SIGNAL
                          : berth_min(berth_max(SIDE_TIMES_CHANNELS / channels, SHORTEST), LONGEST);
    axis.output = berth_min(axis.output, BERTH_MAX_ELEMENTS);
    return axis;
}

/* The outputs along an axis, less the share of padding that widely dilated taps skip. */
static double working_outputs(const berth_window_axis *axis) {
    double skipped = (double)((axis->taps - 1) * berth_min(axis->dilation - 1, axis->output));
    return (double)axis->output - skipped / (double)axis->taps;
}

static double cycles_of(const berth_packing *packing, const berth_window *window) {
    double columns = (double)berth_divide_up(packing->columns, packing->vector);
    double depth = (double)packing->depth;
    double vectors_in = depth / (double)packing->vector;
    double per_row = columns * depth / vectors_per_cycle;
    if (packing->narrow)
        per_row = per_row / narrow_speedup + vectors_in * narrowing_cycles;
    double rows = working_outputs(&window->y) * working_outputs(&window->x);
    if (packing->form == BERTH_FORM_WINOGRAD) {
        rows = (double)berth_tiles_along(&window->y, packing->points_y) *
               (double)berth_tiles_along(&window->x, packing->points_x);
        per_row += vectors_in * input_transform_cycles +
                   columns * depth / (double)packing->block_depth * output_transform_cycles;
    } else {
        per_row += vectors_in;
    }
    /* Computing and fetching overlap, but not perfectly. */
    return hypot(rows * per_row * (double)packing->groups,
                 (double)berth_packing_bytes(packing) / bytes_per_cycle);
}

typedef struct tile_shape {
    int points_y, taps_y, points_x, taps_x;
} tile_shape;

/* False where the shape doesn't suit the window. */
static bool make_winograd(const tile_shape *shape, const berth_window *window, int64_t channels,
                          bool narrow, berth_packing *packing) {
    packing->form = BERTH_FORM_WINOGRAD;
    packing->points_y = shape->points_y;
    packing->points_x = shape->points_x;
    packing->block_depth = channels;
    packing->depth = channels * shape->points_y * shape->points_x;
    packing->narrow = narrow;
    /* Eight points magnify 16-bit rounding too much. */
    return window->y.taps == shape->taps_y && window->x.taps == shape->taps_x &&
           window->y.stride == 1 && window->x.stride == 1 &&
           (!narrow || (shape->points_x < BERTH_WIDEST_TILE && channels >= LEAST_NARROW_DEPTH));
}

double berth_packing_choose(const berth_kernels *kernels, const berth_numerics *numerics,
                            const berth_tensor *filter, const berth_window *window, bool each_run,
                            double byte_price, berth_packing *packing) {
#define LIST_SHAPE(points_y, taps_y, points_x, taps_x) {points_y, taps_y, points_x, taps_x},
    static const tile_shape shapes[] = {BERTH_EACH_TILE_SHAPE(LIST_SHAPE)};
    int64_t channels = filter->dims[BERTH_FILTER_INPUT];

    const berth_packing matrix = matrix_packing(kernels, numerics->narrow, filter, window);
    *packing = matrix;
    if (matrix.groups > 1 && matrix.columns == 1 && channels == 1) {
        packing->form = BERTH_FORM_DEPTHWISE;
        return each_run ? INFINITY : 0;
    }
    berth_window likely = {likely_axis(window->y, channels, false),
                           likely_axis(window->x, channels, window->y.output == 1)};
    berth_packing choices[1 + 2 * sizeof shapes / sizeof *shapes] = {matrix};
    int count = 1;
    for (size_t i = 0; i < sizeof shapes / sizeof *shapes; i++)
        for (int narrow = 0; narrow <= numerics->narrow; narrow++) {
            choices[count] = matrix;
            count += shapes[i].points_x <= numerics->winograd_points &&
                     !berth_filter_takes_planes(filter) &&
                     make_winograd(&shapes[i], window, channels, narrow, &choices[count]);
        }
    double least = INFINITY;
    for (int i = 0; i < count; i++) {
        const berth_packing choice = choices[i];
        double bytes = (double)berth_packing_bytes(&choice);
        double cycles = cycles_of(&choice, &likely);
        cycles += each_run ? bytes / sizeof(float) * packing_cycles +
                                 (double)berth_tensor_count(filter) * sizeof(float) * byte_price
                           : bytes * byte_price;
        if (cycles < least) {
            least = cycles;
            *packing = choice;
        }
    }
    return least;
}

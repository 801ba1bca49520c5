/* Packs filters. Every byte is written, padding too, so the result depends on nothing else. */
#include "ops/cpu/filter.h"

#include <string.h>

int64_t berth_packing_block_words(const berth_packing *packing, int64_t first) {
    int64_t depth = berth_min(packing->block_depth, packing->depth - first);
    return packing->narrow ? berth_narrow_words(depth) : depth;
}

int64_t berth_packing_words(const berth_packing *packing) {
    int64_t whole_blocks = (packing->depth - 1) / packing->block_depth;
    return whole_blocks * berth_packing_block_words(packing, 0) +
           berth_packing_block_words(packing, whole_blocks * packing->block_depth);
}

int64_t berth_packing_chunk_offset(const berth_packing *packing, int64_t group, int64_t column) {
    return (group * berth_round_up(packing->columns, packing->vector) + column) *
           berth_packing_words(packing);
}

size_t berth_packing_bytes(const berth_packing *packing) {
    int64_t words = packing->form == BERTH_FORM_DEPTHWISE
                        ? packing->depth * berth_round_up(packing->groups, packing->vector)
                        : berth_packing_chunk_offset(packing, packing->groups, 0);
    return (size_t)words * sizeof(float);
}

int64_t berth_packing_parts(const berth_packing *packing) {
    if (packing->form == BERTH_FORM_DEPTHWISE)
        return 1;
    return packing->groups * berth_divide_up(packing->columns, BERTH_CHUNK);
}

size_t berth_packing_scratch_bytes(const berth_packing *packing) {
    int64_t depth = packing->form == BERTH_FORM_WINOGRAD ? packing->depth << packing->narrow
                                                         : packing->block_depth;
    return (size_t)(depth * packing->panel) * sizeof(float);
}

/* Makes the rows of a panel whole vectors wide. */
static void clear_padding(float *panel, int64_t depth, int64_t columns, int64_t width) {
    for (int64_t k = 0; k < depth && columns < width; k++)
        memset(panel + k * width + columns, 0, (size_t)(width - columns) * sizeof *panel);
}

void berth_matrix_pack(const berth_kernels *kernels, berth_matrix matrix, int64_t depth,
                       int64_t columns, float *packed) {
    const float *data = matrix.data;
    for (int64_t column = 0; column < columns; column += kernels->panel) {
        int64_t count = berth_min(columns - column, kernels->panel);
        int64_t width = berth_round_up(count, kernels->vector);
        float *panel = packed + column * depth;
        matrix.data = (float *)data + column * matrix.column_stride;
        clear_padding(panel, depth, count, width);
        kernels->copy(matrix, (berth_matrix){panel, width, 1}, depth, count, sizeof(float));
    }
}

/* One panel of one group. */
typedef struct source {
    const berth_kernels *kernels;
    const berth_packing *packing;
    const berth_tensor *filter;
    const float *data;
    const float *balance; /* optional */
    int64_t column, columns, width;
} source;

/* Both the rows and the columns of a filter come in evenly spaced runs. */
static void read_rows(const source *from, int64_t first, int64_t count, float *panel) {
    const int64_t *dims = from->filter->dims;
    const int64_t *strides = from->filter->strides;

    int64_t run = dims[BERTH_FILTER_INPUT];
    int64_t stride = strides[BERTH_FILTER_INPUT];
    int64_t outputs = dims[BERTH_FILTER_OUTPUT];
    for (int64_t k = 0, rows = 0; k < count; k += rows) {
        int64_t tap = (first + k) / run;
        int64_t input = (first + k) % run;
        rows = berth_min(run - input, count - k);
        const float *row = from->data + tap % dims[BERTH_FILTER_Y] * strides[BERTH_FILTER_Y] +
                           tap / dims[BERTH_FILTER_Y] * strides[BERTH_FILTER_X] + input * stride;
        for (int64_t c = 0, columns = 0; c < from->columns; c += columns) {
            int64_t output = (from->column + c) % outputs;
            columns = berth_min(outputs - output, from->columns - c);
            const float *corner = row +
                                  (from->column + c) / outputs * strides[BERTH_FILTER_SPREAD] +
                                  output * strides[BERTH_FILTER_OUTPUT];
            from->kernels->copy(
                (berth_matrix){(float *)corner, stride, strides[BERTH_FILTER_OUTPUT]},
                (berth_matrix){panel + k * from->width + c, from->width, 1}, rows, columns,
                sizeof(float));
        }
    }
    clear_padding(panel, count, from->columns, from->width);
    for (int64_t k = 0; k < count && from->balance; k++) {
        const float factor = 1 / from->balance[first + k];
        for (int64_t c = 0; c < from->width; c++)
            panel[k * from->width + c] *= factor;
    }
}

/* `offset` columns of the chunk lie before this panel. */
static void pack_panel(const source *from, int64_t offset, int64_t chunk_width, float *scratch,
                       float *chunk) {
    const berth_packing *packing = from->packing;
    const int64_t block_depth = packing->block_depth;
    bool winograd = packing->form == BERTH_FORM_WINOGRAD;
    const int64_t *dims = from->filter->dims;
    const berth_window window = {.y.taps = dims[BERTH_FILTER_Y], .x.taps = dims[BERTH_FILTER_X]};
    const int64_t tap_rows = window.y.taps * window.x.taps * block_depth;
    float *points = scratch + (winograd ? tap_rows * from->width : 0);
    if (winograd) {
        read_rows(from, 0, tap_rows, scratch);
        berth_tiles tiles = {
            .window = &window,
            .points_y = (int)packing->points_y,
            .points_x = (int)packing->points_x,
            .points = packing->narrow ? points : chunk + offset * block_depth,
            .point_stride = block_depth * (packing->narrow ? from->width : chunk_width),
        };
        from->kernels->winograd_weights(&tiles, scratch, block_depth * from->width);
    }
    for (int64_t k = 0; k < packing->depth; k += block_depth) {
        int64_t depth = berth_min(block_depth, packing->depth - k);
        int64_t words = berth_packing_block_words(packing, k);
        float *panel = chunk + offset * words;
        if (!winograd)
            read_rows(from, k, depth, packing->narrow ? points : panel);
        if (packing->narrow)
            from->kernels->narrow_panel(points + (winograd ? k * from->width : 0), depth,
                                        from->width, panel);
        chunk += words * chunk_width;
    }
}

void berth_filter_pack(const berth_kernels *kernels, const berth_packing *packing,
                       const berth_numerics *numerics, const berth_tensor *filter,
                       const float *data, int64_t part, float *scratch, float *packed) {
    if (packing->form == BERTH_FORM_DEPTHWISE) {
        for (int64_t first = 0; first < packing->groups; first += packing->vector) {
            int64_t count = berth_min(packing->groups - first, packing->vector);
            float *taps = packed + first * packing->depth;
            kernels->copy((berth_matrix){(float *)data + first * packing->depth, 1, packing->depth},
                          (berth_matrix){taps, packing->vector, 1}, packing->depth, count,
                          sizeof(float));
            clear_padding(taps, packing->depth, count, packing->vector);
        }
        return;
    }
    int64_t chunks = berth_divide_up(packing->columns, BERTH_CHUNK);
    int64_t group = part / chunks;
    int64_t first = part % chunks * BERTH_CHUNK;
    int64_t columns = berth_min(packing->columns - first, BERTH_CHUNK);
    source from = {
        kernels, packing, filter, .data = data + group * filter->strides[BERTH_FILTER_GROUP],
        .balance = packing->narrow ? berth_balance_of_group(numerics, filter, group) : NULL};
    for (int64_t offset = 0; offset < columns; offset += packing->panel) {
        from.column = first + offset;
        from.columns = berth_min(columns - offset, packing->panel);
        from.width = berth_round_up(from.columns, packing->vector);
        pack_panel(&from, offset, berth_round_up(columns, packing->vector), scratch,
                   packed + berth_packing_chunk_offset(packing, group, first));
    }
}

/* The packed form of a product's right-hand matrix. The host packs constants with this too.
 *
 * A panel holds TILE columns, and a vec4 is four channels of one tap. A k_tile is four vec4s,
 * which is how much of the depth the tensor cores take at once. Zeros fill up the last panel,
 * each tap's last vec4, and the last k_tile. In floats, a panel is [vec4][column][4].
 *
 * For halves, each column is scaled by a power of two, so that none overflows or underflows. The
 * panel begins with the floats that undo this. Then it is [pair of vec4s][column][8]. */
#ifndef BERTH_KERNELS_GPU_PACKING_H
#define BERTH_KERNELS_GPU_PACKING_H

#include "kernels/gpu/indexing.h"

enum {
    TILE = BERTH_GPU_TILE,
    K_TILE_VEC4S = BERTH_GPU_K_TILE_VEC4S,
    /* In units of 16 bytes, as are all places in a packed matrix. */
    SCALE_UNITS = TILE / 4,
    K_TILE_UNITS_IN_FLOATS = TILE * K_TILE_VEC4S,
    K_TILE_UNITS_IN_HALVES = K_TILE_UNITS_IN_FLOATS / 2,
};

INLINE float float_of_exponent(uint32_t biased) {
    uint32_t bits = biased << 23;
    float x = 0;
    __builtin_memcpy(&x, &bits, sizeof x);
    return x;
}

INLINE uint32_t exponent_of(float magnitude) {
    uint32_t bits = 0;
    __builtin_memcpy(&bits, &magnitude, sizeof bits);
    return bits >> 23;
}

/* The power of two that takes this magnitude to between 2^14 and 2^15, or as near as one can. */
INLINE float scale_for(float peak) {
    enum { BIAS = 127, TARGET = 14, LARGEST = 2 * BIAS - 1 };
    uint32_t exponent = 2 * BIAS + TARGET - exponent_of(peak);
    return float_of_exponent(exponent < LARGEST ? exponent : (uint32_t)LARGEST);
}

INLINE float inverse_of_scale(float scale) {
    return float_of_exponent(2 * 127 - exponent_of(scale));
}

#define IN_HALVES(job) ((job)->layout != BERTH_GPU_FLOAT_PANELS)

/* One of a job's `count` columns. */
typedef struct packed_column {
    uint32_t number, within_panel;
    size_t panel; /* in bytes */
    int32_t source;
} packed_column;

INLINE packed_column column_at(const berth_gpu_pack *job, uint32_t index) {
    uint32_t item = index / TILE;
    packed_column column = {0, index % TILE, (size_t)item * job->panel_units * 16, 0};
    column.number = take(&item, job->panels) * TILE + column.within_panel;
    if (column.number < job->column_count)
        column.source =
            locate(&job->items, item).of[0] + locate(&job->columns, column.number).of[0];
    return column;
}

/* In bytes. */
INLINE size_t place_of_vec4(const berth_gpu_pack *job, packed_column column, uint32_t index) {
    uint32_t c = column.within_panel;
    if (!IN_HALVES(job))
        return column.panel + ((size_t)index * TILE + c) * 16;
    return column.panel + (SCALE_UNITS + (size_t)(index / 2) * TILE + c) * 16 + index % 2 * 8;
}

INLINE void read_source(const berth_gpu_pack *job, const float *source, packed_column column,
                        uint32_t index, float *four) {
    bool exists = index < job->vec4s && column.number < job->column_count;
    uint32_t channel = 4 * take(&index, job->tap_vec4s);
    int32_t offset = exists ? column.source + locate(&job->taps, index).of[0] : 0;
    UNROLL
    for (uint32_t i = 0; i < 4; i++)
        four[i] = exists && channel + i < job->channels
                      ? source[offset + (int32_t)(channel + i) * job->channel_step]
                      : 0;
}

/* These two take every `step`th vec4 of a column, from `first` on. */

INLINE float peak_of_column(const berth_gpu_pack *job, const float *source, packed_column column,
                            uint32_t first, uint32_t step) {
    float peak = 0;
    for (uint32_t index = first; index < job->vec4s && IN_HALVES(job); index += step) {
        float four[4];
        read_source(job, source, column, index, four);
        UNROLL
        for (int i = 0; i < 4; i++) {
            float magnitude = __builtin_fabsf(four[i]);
            peak = magnitude > peak && magnitude <= __FLT_MAX__ ? magnitude : peak;
        }
    }
    return peak;
}

INLINE void pack_column(const berth_gpu_pack *job, const float *source, packed_column column,
                        uint32_t first, uint32_t step, float peak, char *packed) {
    float scale = scale_for(peak);
    if (IN_HALVES(job) && first == 0)
        ((float *)(packed + column.panel))[column.within_panel] = inverse_of_scale(scale);
    for (uint32_t index = first; index < job->k_tiles * K_TILE_VEC4S; index += step) {
        float four[4];
        read_source(job, source, column, index, four);
        char *place = packed + place_of_vec4(job, column, index);
        UNROLL
        for (int i = 0; i < 4; i++)
            if (IN_HALVES(job))
                ((uint16_t *)place)[i] = berth_float_to_half(four[i] * scale);
            else
                ((float *)place)[i] = four[i];
    }
}

#endif

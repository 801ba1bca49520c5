/* Into the packed form of a matrix and out of it, with one warp for each column. */
#include "kernels/gpu/packing.h"
#include "kernels/gpu/common.h"

KERNEL(pack, pack) {
    const float *source = (const float *)job.operands.inputs[0];
    packed_column column = column_at(&job, global_index() / BERTH_GPU_LANES);
    float peak = peak_of_column(&job, source, column, lane_index(), BERTH_GPU_LANES);
    pack_column(&job, source, column, lane_index(), BERTH_GPU_LANES, across_lanes(peak, true),
                (char *)job.operands.output);
}

/* To floats as [column][tap][channel], which is how the vendor's libraries take a filter. */
KERNEL(unpack, pack) {
    const char *packed = (const char *)job.operands.inputs[0];
    packed_column column = column_at(&job, global_index() / BERTH_GPU_LANES);
    uint32_t taps = job.vec4s;
    take(&taps, job.tap_vec4s);
    if (column.number >= job.column_count)
        return;
    float scale =
        IN_HALVES(&job) ? ((const float *)(packed + column.panel))[column.within_panel] : 1;
    for (uint32_t index = lane_index(); index < job.vec4s; index += BERTH_GPU_LANES) {
        const char *place = packed + place_of_vec4(&job, column, index);
        vec4 x;
        UNROLL
        for (int i = 0; i < 4; i++)
            x[i] = IN_HALVES(&job) ? berth_half_to_float(((const uint16_t *)place)[i]) * scale
                                   : ((const float *)place)[i];
        uint32_t tap = index;
        uint32_t channel = 4 * take(&tap, job.tap_vec4s);
        store_dense((float *)job.operands.output + (column.number * taps + tap) * job.channels +
                        channel,
                    job.channels - channel, x);
    }
}

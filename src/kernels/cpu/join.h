/* The step of a reduction, on vectors. */
#ifndef BERTH_KERNELS_CPU_JOIN_H
#define BERTH_KERNELS_CPU_JOIN_H

#include "kernels/cpu/variant.h"

INLINE float neutral(berth_reduction reduction) {
    if (reduction == BERTH_REDUCE_MAX || reduction == BERTH_REDUCE_MIN)
        return reduction == BERTH_REDUCE_MAX ? -INFINITY : INFINITY;
    return reduction == BERTH_REDUCE_PRODUCT ? 1 : 0;
}

INLINE vec join(berth_reduction reduction, vec a, vec b) {
    if (reduction == BERTH_REDUCE_MAX || reduction == BERTH_REDUCE_MIN)
        return reduction == BERTH_REDUCE_MAX ? strict_max(b, a) : -strict_max(-b, -a);
    return reduction == BERTH_REDUCE_PRODUCT ? a * b : a + b;
}

/* Lane i of the result joins the lanes of parts[i], of which there are LANES. */
INLINE vec join_each(berth_reduction reduction, vec *parts) {
    UNROLL
    for (int half = LANES / 2; half > 0; half /= 2) {
        ivec upper = (lane_numbers() & half) != 0;
        UNROLL
        for (int i = 0; i < half; i++)
            parts[i] = join(reduction, select_vec(upper, parts[i + half], parts[i]),
                            exchange(select_vec(upper, parts[i], parts[i + half]), half));
    }
    return parts[0];
}

#endif

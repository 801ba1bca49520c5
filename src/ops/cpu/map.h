/* One matrix of a map step. */
#ifndef BERTH_OPS_CPU_MAP_H
#define BERTH_OPS_CPU_MAP_H

#include "ops/cpu/job.h"

/* Applies the step's function and its activation. */
berth_status berth_map_apply(const berth_step *step, const berth_kernels *kernels, berth_map *map);
/* The same, where an operand of the step is quantised. */
berth_status berth_map_apply_quantized(const berth_step *step, const berth_worker *worker,
                                       const berth_map *map);

#endif

/* Listing CUDA's devices without starting CUDA. */
#ifndef BERTH_BACKENDS_CUDA_ENUMERATE_H
#define BERTH_BACKENDS_CUDA_ENUMERATE_H

#include "backends/gpu/device.h"

/* What CUDA would list, by its ordinals. An id that is not certain is left empty. False where not
 * even the number of devices and their models are. */
bool berth_cuda_enumerate(berth_gpu_ids ids[BERTH_GPU_MOST_DEVICES], int *count);

#endif

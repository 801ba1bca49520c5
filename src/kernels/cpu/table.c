#include "kernels/cpu/variant.h"

#define ENTRY(name) .name = KERNEL(name),

extern const berth_kernels OWN_KERNEL(kernels);

const berth_kernels OWN_KERNEL(kernels) = {.name = VARIANT_NAME,
                                           .features = REQUIRED_FEATURES,
                                           .vector = LANES,
                                           .gemm_f32 = &OWN_KERNEL(gemm_f32),
                                           EACH_KERNEL(ENTRY)};

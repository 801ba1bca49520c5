/* Embeds what the build has made of a module of kernels: see cmake/GpuKernels.cmake. */
#ifndef BERTH_BACKENDS_GPU_EMBED_H
#define BERTH_BACKENDS_GPU_EMBED_H

#include "backends/gpu/device.h"

#define BERTH_GPU_EMBED(module, form)                                                 \
    __asm__(BERTH_OS_BEGIN_DATA "berth_" #module "_" #form ":\n"                      \
                                ".incbin \"" BERTH_GPU_CODE_DIR "/" #module "." #form \
                                "\"\n.byte 0\n" BERTH_OS_END_DATA);                   \
    extern const char berth_##module##_##form[] __attribute__((visibility("hidden")))

/* Defines berth_gpu_<module>_code. */
#define BERTH_GPU_DEFINE_CODE(module, slot)            \
    BERTH_GPU_EMBED(module, sm_60);                    \
    BERTH_GPU_EMBED(module, sm_80);                    \
    BERTH_GPU_EMBED(module, hip);                      \
    const berth_gpu_code berth_gpu_##module##_code = { \
        slot,                                          \
        berth_##module##_hip,                          \
        {{80, false, berth_##module##_sm_80}, {60, false, berth_##module##_sm_60}}}

/* The same, for a module that needs compute capability 8.0. */
#define BERTH_GPU_DEFINE_TILED_CODE(module, slot)      \
    BERTH_GPU_EMBED(module, sm_80);                    \
    BERTH_GPU_EMBED(module, sm_90a);                   \
    const berth_gpu_code berth_gpu_##module##_code = { \
        slot, "", {{90, true, berth_##module##_sm_90a}, {80, false, berth_##module##_sm_80}}}

#endif

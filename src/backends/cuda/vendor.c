/* NVIDIA's GPUs, through the driver API of CUDA 12 or later. */
#include "backends/gpu/vendor.h"

static bool load(berth_gpu_driver *driver) {
#define SYMBOL(ours, cuda, ...) {#cuda, offsetof(berth_gpu_driver, ours)},
    static const berth_gpu_symbol symbols[] = {BERTH_GPU_CALLS(SYMBOL) BERTH_CUDA_CALLS(SYMBOL)};
    static const char *const libraries[] = {"libcuda.so.1", NULL};
    return berth_gpu_symbols_load(libraries, symbols, BERTH_COUNT_OF(symbols), driver) == BERTH_OK;
}

static bool describe(berth_gpu *gpu) {
    enum { OLDEST = 6, AMPERE = 8, THOR = 11 };
    berth_device *device = &gpu->device;
    int version = berth_gpu_attribute(gpu, BERTH_CUDA_MAJOR_VERSION);
    gpu->processors = berth_gpu_attribute(gpu, BERTH_CUDA_PROCESSORS);
    gpu->has_half_products = version >= AMPERE;
    device->memory_imports = BERTH_BIT(BERTH_MEMORY_OPAQUE_FD);
    if (berth_gpu_attribute(gpu, BERTH_CUDA_REGISTERS_HOST_MEMORY))
        device->memory_imports |= BERTH_BIT(BERTH_MEMORY_RAW_FD);
    if (berth_gpu_attribute(gpu, BERTH_CUDA_EXPORTS_FD))
        device->memory_exports = BERTH_BIT(BERTH_MEMORY_OPAQUE_FD);
    gpu->driver_semaphores = BERTH_BIT(BERTH_SEMAPHORE_BINARY_FD);
    if (berth_gpu_attribute(gpu, BERTH_CUDA_HAS_TIMELINES))
        gpu->driver_semaphores |= BERTH_BIT(BERTH_SEMAPHORE_TIMELINE_FD);
    if (berth_gpu_attribute(gpu, BERTH_CUDA_INTEGRATED)) {
        device->memory_imports |= BERTH_BIT(BERTH_MEMORY_NVSCIBUF);
        device->memory_imports |= version >= THOR ? BERTH_BIT(BERTH_MEMORY_DMA_BUF) : 0;
        gpu->driver_semaphores |= BERTH_BIT(BERTH_SEMAPHORE_NVSCISYNC);
    }
    device->semaphore_imports |= gpu->driver_semaphores;
    return version >= OLDEST && gpu->processors > 0;
}

/* The primary context is the one that ONNX Runtime, TensorRT and PyTorch use too. It is never
 * released, so two threads that retain it at once do no harm. */
static int enter(berth_gpu *gpu, int *saved) {
    void *context = gpu->context;
    int result = context ? 0 : gpu->driver->context_retain(&context, gpu->handle);
    if (result != 0)
        return result;
    gpu->context = context;
    *saved = 0;
    return gpu->driver->context_push(context);
}

static void leave(const berth_gpu *gpu, int saved) {
    (void)saved;
    (void)gpu->driver->context_pop(&(void *){NULL});
}

static int copy(const berth_gpu *gpu, void *to, const void *from, size_t size, void *stream) {
    return gpu->driver->copy(to, from, size, stream);
}

static berth_status load_module(const berth_gpu *gpu, const berth_gpu_code *code, void **module) {
    return BERTH_GPU_CALL(gpu, module_load, module,
                          gpu->has_half_products ? code->ptx_sm80 : code->ptx_sm60);
}

const berth_gpu_vendor berth_cuda_vendor = {
    "cuda", 0x10DE, true, load, describe, enter, leave, copy, load_module,
};

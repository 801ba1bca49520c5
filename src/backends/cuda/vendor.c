/* NVIDIA's GPUs, through the driver API of CUDA 12 or later. */
#include "backends/gpu/vendor.h"

static bool load(berth_gpu_driver *driver) {
#define SYMBOL(ours, cuda, ...) {#cuda, offsetof(berth_gpu_driver, ours)},
    static const berth_gpu_symbol symbols[] = {BERTH_GPU_CALLS(SYMBOL) BERTH_CUDA_CALLS(SYMBOL)};
    static const char *const libraries[] = {BERTH_CUDA_LIBRARIES, NULL};
    static const berth_gpu_symbol newer[] = {BERTH_CUDA_12_3_CALLS(SYMBOL)};
    static const berth_gpu_symbol graphics[] = {BERTH_CUDA_GRAPHICS_CALLS(SYMBOL)};
    if (berth_gpu_symbols_load(libraries, symbols, BERTH_COUNT_OF(symbols), driver) != BERTH_OK)
        return false;
    (void)berth_gpu_symbols_load(libraries, newer, BERTH_COUNT_OF(newer), driver);
    (void)berth_gpu_symbols_load(libraries, graphics, BERTH_COUNT_OF(graphics), driver);
    return true;
}

/* A GPU that computes only, in TCC mode, has none, and Direct3D cannot use it. */
static bool has_luid(const berth_gpu *gpu) {
    return gpu->driver->device_luid((char[8]){0}, &(unsigned){0}, gpu->handle) == 0;
}

static bool describe(berth_gpu *gpu) {
    enum { OLDEST = 6, THOR = 11 };
    berth_device *device = &gpu->device;
    int version = berth_gpu_attribute(gpu, BERTH_CUDA_MAJOR_VERSION);
    (void)gpu->driver->version(&gpu->driver_version);
    gpu->processors = berth_gpu_attribute(gpu, BERTH_CUDA_PROCESSORS);
    gpu->architecture = 10 * version + berth_gpu_attribute(gpu, BERTH_CUDA_MINOR_VERSION);
    gpu->shared_bytes = (uint32_t)berth_gpu_attribute(gpu, BERTH_CUDA_SHARED_BYTES);
    uint32_t memory = BERTH_MEMORY_BIT(OPAQUE_NATIVE) | BERTH_MEMORY_BIT(OPAQUE_WIN32_KMT);
    uint32_t semaphores =
        BERTH_SEMAPHORE_BIT(BINARY_NATIVE) | BERTH_SEMAPHORE_BIT(BINARY_WIN32_KMT);
    if (berth_gpu_attribute(gpu, BERTH_CUDA_HAS_TIMELINES))
        semaphores |= BERTH_SEMAPHORE_BIT(TIMELINE_NATIVE);
    if (berth_gpu_attribute(gpu, BERTH_CUDA_INTEGRATED)) {
        memory |= BERTH_MEMORY_BIT(NVSCIBUF) | (version >= THOR ? BERTH_MEMORY_BIT(DMA_BUF) : 0);
        semaphores |= BERTH_SEMAPHORE_BIT(NVSCISYNC);
    }
    if (has_luid(gpu)) {
        memory |= BERTH_DIRECT3D_MEMORY;
        semaphores |= BERTH_SEMAPHORE_BIT(D3D12_FENCE) | BERTH_SEMAPHORE_BIT(D3D11_FENCE) |
                      BERTH_SEMAPHORE_BIT(D3D11_KEYED_MUTEX) |
                      BERTH_SEMAPHORE_BIT(D3D11_KEYED_MUTEX_KMT);
    }
    device->memory_imports = memory & BERTH_SYSTEM_MEMORY;
    if (berth_gpu_attribute(gpu, BERTH_CUDA_REGISTERS_HOST_MEMORY))
        device->memory_imports |= BERTH_MEMORY_BIT(RAW_FD);
    if (berth_gpu_attribute(gpu, BERTH_CUDA_EXPORTS_FD))
        device->memory_exports = BERTH_MEMORY_BIT(OPAQUE_FD) & BERTH_SYSTEM_MEMORY;
    gpu->driver_semaphores = semaphores & BERTH_SYSTEM_SEMAPHORES;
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
    const struct berth_gpu_ptx *ptx = code->ptx;
    while (ptx->only ? ptx->architecture != gpu->architecture
                     : ptx->architecture > gpu->architecture)
        ptx++;
    return BERTH_GPU_CALL(gpu, module_load, module, ptx->text);
}

const berth_gpu_vendor berth_cuda_vendor = {
    "cuda", 0x10DE, true, true, load, describe, enter, leave, copy, load_module,
};

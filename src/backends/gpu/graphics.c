/* CUDA in Graphics: a context whose work runs in a renderer's, so that the GPU need not switch
 * between the two. All that the driver makes belongs to one context, so ours can change only while
 * nothing is held. */
#include "backends/gpu/backend.h"
#include "backends/gpu/vendor.h"

#include <string.h>

/* Lets go of what we keep in the context for ourselves. */
static berth_status vacate(berth_gpu *gpu) {
    if (gpu->held_objects == 0 && gpu->own_queue) {
        berth_gpu_queue_destroy(gpu->own_queue);
        gpu->own_queue = NULL;
    }
    berth_gpu_flush_frees(gpu);
    if (gpu->held_objects > 0 || gpu->abandoned || gpu->deferred)
        return BERTH_FAIL(BERTH_INVALID_ARGUMENT,
                          "sessions, streams, tensors or imports still use %s", gpu->name);
    return BERTH_OK;
}

static void change_context(berth_gpu *gpu, void *joined, size_t shared_bytes) {
    gpu->context = joined;
    gpu->in_graphics = joined != NULL;
    gpu->shared_bytes = (uint32_t)shared_bytes;
    memset(gpu->functions, 0, sizeof gpu->functions);
    gpu->verification = (berth_gpu_verification){0};
    for (size_t i = 0; i < BERTH_GPU_MODULE_COUNT; i++)
        gpu->loaded[i] = false;
}

static berth_status join(berth_gpu *gpu, bool is_vulkan, void *queue) {
    if (gpu->in_graphics)
        return BERTH_FAIL(BERTH_INVALID_ARGUMENT, "%s has already joined one", gpu->name);
    if (!gpu->driver->context_create ||
        !berth_gpu_attribute(gpu, is_vulkan ? BERTH_CUDA_JOINS_VULKAN : BERTH_CUDA_JOINS_D3D12))
        return BERTH_FAIL(BERTH_UNSUPPORTED, "%s or its driver lacks CUDA in Graphics", gpu->name);
    BERTH_TRY(vacate(gpu));
    berth_cuda_graphics_queue graphics = {
        is_vulkan ? BERTH_CUDA_VULKAN_QUEUE : BERTH_CUDA_D3D12_QUEUE, queue};
    void *context = NULL;
    BERTH_TRY(BERTH_GPU_CALL(gpu, context_create, &context,
                             &(berth_cuda_context_desc){.graphics = &graphics}, 0, gpu->handle));
    size_t shared_bytes = 0;
    berth_status status =
        BERTH_GPU_CALL(gpu, context_limit, &shared_bytes, BERTH_CUDA_SHARED_BYTES_IN_GRAPHICS);
    /* Making it has made it current. */
    (void)gpu->driver->context_pop(&(void *){NULL});
    if (status == BERTH_OK)
        change_context(gpu, context, shared_bytes);
    else
        (void)gpu->driver->context_destroy(context);
    return status;
}

static berth_status leave(berth_gpu *gpu) {
    if (!gpu->in_graphics)
        return BERTH_OK;
    BERTH_TRY(vacate(gpu));
    void *context = gpu->context;
    change_context(gpu, NULL, (size_t)berth_gpu_attribute(gpu, BERTH_CUDA_SHARED_BYTES));
    return BERTH_GPU_CALL(gpu, context_destroy, context);
}

berth_status berth_gpu_join_graphics(berth_device *device, bool is_vulkan, void *queue) {
    berth_gpu *gpu = berth_gpu_of(device);
    pthread_mutex_lock(&gpu->service_lock);
    berth_status status = queue ? join(gpu, is_vulkan, queue) : leave(gpu);
    pthread_mutex_unlock(&gpu->service_lock);
    return status;
}

#include "core/memory.h"

#include "backends/cpu/backend.h"
#include "backends/gpu/backend.h"
#include "backends/gpu/vendor.h"
#include "core/image.h"
#include "os/file.h"

#include <stdlib.h>

/* Every sort of memory sets some of these, and what is set is undone in this order. */
typedef struct memory_state {
    berth_gpu_deferred_free deferred;
    void *mipmap;
    void *buffer; /* allocated, or mapped from `external` */
    void *external;
    berth_handle fd; /* or an NT handle */
    /* Pages that can be exported, and the addresses that they are mapped at. */
    bool mapped;
    void *range, *pages;
    size_t range_size;
    /* Shared memory of the host. */
    bool registered;
    berth_memory host;

    berth_memory *whole; /* that a mipmap lies in */
} memory_state;

static const struct memory_type {
    int type;
    berth_gpu_handle_kind by;
    bool dedicated;
} types[] = {
    [BERTH_MEMORY_OPAQUE_FD] = {BERTH_GPU_MEMORY_FD, BERTH_GPU_BY_FD, false},
    [BERTH_MEMORY_DMA_BUF] = {BERTH_CUDA_MEMORY_DMA_BUF, BERTH_GPU_BY_FD, false},
    [BERTH_MEMORY_OPAQUE_WIN32] = {BERTH_GPU_MEMORY_WIN32, BERTH_GPU_BY_HANDLE_OR_NAME, false},
    [BERTH_MEMORY_OPAQUE_WIN32_KMT] = {BERTH_GPU_MEMORY_WIN32_KMT, BERTH_GPU_BY_HANDLE, false},
    [BERTH_MEMORY_D3D12_HEAP] = {BERTH_GPU_MEMORY_D3D12_HEAP, BERTH_GPU_BY_HANDLE_OR_NAME, false},
    [BERTH_MEMORY_D3D12_RESOURCE] = {BERTH_GPU_MEMORY_D3D12_RESOURCE, BERTH_GPU_BY_HANDLE_OR_NAME,
                                     true},
    [BERTH_MEMORY_D3D11_RESOURCE] = {BERTH_GPU_MEMORY_D3D11_RESOURCE, BERTH_GPU_BY_HANDLE_OR_NAME,
                                     true},
    [BERTH_MEMORY_D3D11_RESOURCE_KMT] = {BERTH_GPU_MEMORY_D3D11_RESOURCE_KMT, BERTH_GPU_BY_HANDLE,
                                         true},
    [BERTH_MEMORY_NVSCIBUF] = {BERTH_GPU_MEMORY_NVSCIBUF, BERTH_GPU_BY_OBJECT, false},
};

static void destroy(const berth_gpu *gpu, berth_gpu_deferred_free *deferred) {
    const berth_gpu_driver *driver = gpu->driver;
    memory_state *held = (memory_state *)deferred;
    if (held->mipmap)
        (void)driver->mipmap_destroy(held->mipmap);
    if (held->buffer)
        (void)driver->deallocate(held->buffer);
    if (held->external)
        (void)driver->memory_destroy(held->external);
    berth_os_handle_close(held->fd);
    if (held->mapped)
        (void)driver->range_unmap(held->range, held->range_size);
    if (held->range)
        (void)driver->range_free(held->range, held->range_size);
    if (held->pages)
        (void)driver->pages_release(held->pages);
    if (held->registered)
        (void)driver->host_unregister(held->host.address);
    berth_cpu_memory_destroy(&held->host);
    free(held);
}

void berth_gpu_memory_destroy(berth_memory *memory) {
    memory_state *held = memory->state;
    berth_memory *whole = held->whole;
    berth_gpu_defer_free(berth_gpu_of(memory->device), &held->deferred);
    berth_gpu_of(memory->device)->held_objects--;
    berth_memory_release(whole);
}

typedef berth_status filler(berth_gpu *gpu, berth_memory *memory, const void *argument);

static berth_status make(berth_memory *memory, size_t size, filler *fill, const void *argument) {
    berth_gpu *gpu = berth_gpu_of(memory->device);
    memory_state *held = malloc(sizeof *held);
    if (!held)
        return BERTH_NO_MEMORY();
    *held = (memory_state){.deferred.destroy = destroy, .fd = BERTH_NO_HANDLE};
    gpu->held_objects++;
    memory->state = held;
    memory->size = size;
    berth_status status = BERTH_GPU_CURRENT(gpu, fill(gpu, memory, argument));
    if (status != BERTH_OK)
        berth_gpu_memory_destroy(memory);
    return status;
}

static berth_status allocate(berth_gpu *gpu, berth_memory *memory, const void *unused) {
    (void)unused;
    memory_state *held = memory->state;
    BERTH_TRY(BERTH_IN_CONTEXT(BERTH_GPU_CALL(gpu, allocate, &held->buffer, memory->size),
                               "%zu bytes", memory->size));
    memory->address = held->buffer;
    return BERTH_OK;
}

berth_status berth_gpu_memory_allocate(berth_memory *memory, size_t size) {
    return make(memory, size, allocate, NULL);
}

/* Maps new pages, or with `fd` those that another process has exported. */
static berth_status map_pages(berth_gpu *gpu, berth_memory *memory, const berth_handle *fd) {
    memory_state *held = memory->state;
    const berth_gpu_allocation_desc desc = {.type = BERTH_GPU_PINNED,
                                            .handle_types = BERTH_GPU_POSIX_FD,
                                            .location = BERTH_GPU_ON_DEVICE,
                                            .device = gpu->ordinal};
    const berth_gpu_access_desc access = {BERTH_GPU_ON_DEVICE, gpu->ordinal, BERTH_GPU_READ_WRITE};
    size_t grain = 1;
    BERTH_TRY(BERTH_GPU_CALL(gpu, granularity, &grain, &desc, 0));
    size_t size = held->range_size = (memory->size + grain - 1) / grain * grain;
    BERTH_TRY(fd ? BERTH_GPU_CALL(gpu, pages_import, &held->pages, (void *)*fd, BERTH_GPU_POSIX_FD)
                 : BERTH_GPU_CALL(gpu, pages_create, &held->pages, size, &desc, 0));
    BERTH_TRY(BERTH_GPU_CALL(gpu, range_reserve, &held->range, size, 0, NULL, 0));
    BERTH_TRY(BERTH_GPU_CALL(gpu, range_map, held->range, size, 0, held->pages, 0));
    held->mapped = true;
    memory->address = held->range;
    return BERTH_GPU_CALL(gpu, range_allow, held->range, size, &access, 1);
}

static berth_status issue_zeros(berth_gpu_queue *queue, void *payload) {
    const berth_memory *memory = *(berth_memory **)payload;
    const memory_state *held = memory->state;
    /* All of the pages: whoever imports them can read past the size that was asked for. */
    return BERTH_GPU_CALL(queue->gpu, fill, memory->address, 0,
                          held->range ? held->range_size : memory->size, queue->native);
}

static berth_status create(berth_gpu *gpu, berth_memory *memory, const void *unused) {
    static const berth_gpu_work zeroing = {.issue = issue_zeros};
    BERTH_TRY(gpu->device.memory_exports ? map_pages(gpu, memory, NULL)
                                         : allocate(gpu, memory, unused));
    return berth_gpu_submit(gpu, NULL, &zeroing, &memory, sizeof(berth_memory *));
}

berth_status berth_gpu_memory_create(berth_memory *memory, size_t size) {
    return make(memory, size, create, NULL);
}

static berth_status import_host(berth_gpu *gpu, berth_memory *memory, const void *desc) {
    memory_state *held = memory->state;
    berth_memory *host = &held->host;
    host->read_only = memory->read_only;
    BERTH_TRY(berth_cpu_memory_import(host, desc));
    BERTH_TRY(
        BERTH_GPU_CALL(gpu, host_register, host->address, host->size,
                       BERTH_GPU_HOST_MAPPED | (host->read_only ? BERTH_GPU_HOST_READ_ONLY : 0)));
    held->registered = true;
    memory->size = host->size;
    return BERTH_GPU_CALL(gpu, host_address, (void **)&memory->address, host->address, 0);
}

/* HIP takes any size on trust, and calls a bad fd a lack of memory. */
static berth_status check_size(const berth_gpu *gpu, berth_memory *memory,
                               const berth_memory_desc *desc) {
    bool is_dma_buf = desc->type == BERTH_MEMORY_DMA_BUF ||
                      (desc->type == BERTH_MEMORY_OPAQUE_FD && !gpu->vendor->takes_fd);
    berth_os_file_info info = {.size = PTRDIFF_MAX};
    if (is_dma_buf)
        BERTH_TRY(berth_os_file_inspect(desc->handle, &info));
    if (is_dma_buf && desc->size == 0)
        memory->size = info.size;
    if (memory->size == 0)
        return BERTH_FAIL(BERTH_INVALID_ARGUMENT,
                          "size is 0, and the handle does not tell its own");
    if (memory->size > info.size)
        return BERTH_FAIL(BERTH_INVALID_ARGUMENT, "size is %zu, but the object holds at most %zu",
                          memory->size, (size_t)info.size);
    return BERTH_OK;
}

static berth_status import_external(berth_gpu *gpu, berth_memory *memory, const void *argument) {
    const berth_memory_desc *desc = argument;
    memory_state *held = memory->state;
    bool takes_fd = gpu->vendor->takes_fd;
    /* To HIP, an opaque fd is a dma-buf. */
    const struct memory_type *type =
        &types[desc->type == BERTH_MEMORY_DMA_BUF && !takes_fd ? BERTH_MEMORY_OPAQUE_FD
                                                               : desc->type];
    BERTH_TRY(check_size(gpu, memory, desc));
    berth_gpu_memory_desc theirs = {.type = type->type, .size = memory->size};
    if (type->dedicated || desc->flags & BERTH_MEMORY_DEDICATED)
        theirs.flags = BERTH_GPU_DEDICATED;
    BERTH_TRY(
        berth_gpu_handle_prepare(type->by, desc->handle, desc->pointer, &theirs.handle, &held->fd));

    int result = gpu->driver->memory_import(&held->external, &theirs);
    /* Nothing promises that CUDA takes what it has itself exported as an opaque fd. */
    if (result != 0 && desc->type == BERTH_MEMORY_OPAQUE_FD && gpu->driver->pages_import) {
        berth_status status = map_pages(gpu, memory, &desc->handle);
        if (held->pages)
            return status;
    }
    if (result == BERTH_GPU_OUT_OF_MEMORY && !takes_fd && type->by == BERTH_GPU_BY_FD)
        return BERTH_FAIL(BERTH_INVALID_ARGUMENT, "the handle is not a dma-buf, which %s needs",
                          gpu->name);
    BERTH_TRY(BERTH_IN_CONTEXT(berth_gpu_check(gpu, result, "memory_import"),
                               "the handle, size or flags are not those of this GPU's memory (the "
                               "host's goes in as a raw fd)"));
    if (takes_fd && type->by == BERTH_GPU_BY_FD)
        held->fd = BERTH_NO_HANDLE;
    /* Once and whole: mappings that overlap need not see each other's writes. */
    BERTH_TRY(BERTH_GPU_CALL(gpu, memory_map, &held->buffer, held->external,
                             &(berth_gpu_buffer_desc){.size = memory->size}));
    memory->address = held->buffer;
    return BERTH_OK;
}

berth_status berth_gpu_memory_import(berth_memory *memory, const berth_memory_desc *desc) {
    return make(memory, desc->size,
                desc->type == BERTH_MEMORY_RAW_FD ? import_host : import_external, desc);
}

berth_status berth_gpu_memory_export(const berth_memory *memory, berth_memory_type type,
                                     berth_handle *handle) {
    (void)type;
    berth_gpu *gpu = berth_gpu_of(memory->device);
    const memory_state *held = memory->state;
    if (!held->pages || held->fd != BERTH_NO_HANDLE)
        return BERTH_FAIL(BERTH_UNSUPPORTED, "a GPU exports only memory that it has created");
    int fd = -1;
    BERTH_TRY(BERTH_GPU_CURRENT(
        gpu, BERTH_GPU_CALL(gpu, pages_export, &fd, held->pages, BERTH_GPU_POSIX_FD, 0)));
    /* Ours is closed on exec, whatever the driver's is. */
    berth_status status = berth_os_handle_duplicate(fd, handle);
    berth_os_handle_close(fd);
    return status;
}

berth_status berth_gpu_memory_access(const berth_memory *memory, bool begin, bool write) {
    return berth_cpu_memory_access(&((const memory_state *)memory->state)->host, begin, write);
}

static berth_status map_mipmap(berth_gpu *gpu, berth_memory *tiled, const void *argument) {
    static const int formats[] = {[BERTH_SAMPLE_U8] = BERTH_CUDA_U8,
                                  [BERTH_SAMPLE_U16] = BERTH_CUDA_U16,
                                  [BERTH_SAMPLE_F16] = BERTH_CUDA_F16,
                                  [BERTH_SAMPLE_F32] = BERTH_CUDA_F32};
    const berth_tiling *tiling = argument;
    const berth_image_desc *image = tiling->desc;
    memory_state *held = tiled->state;
    berth_cuda_mipmap_desc desc = {
        .offset = image->offset,
        .width = image->width,
        .height = image->height,
        .depth = image->layers > 1  ? image->layers
                 : image->depth > 1 ? image->depth
                                    : 0,
        .format = formats[tiling->sample_type],
        .channels = tiling->channels,
        .flags = (image->layers > 1 ? BERTH_CUDA_LAYERED : 0) |
                 (image->flags & BERTH_IMAGE_COLOR_ATTACHMENT ? BERTH_CUDA_COLOR_ATTACHMENT : 0),
        .levels = image->levels ? image->levels : 1,
    };
    BERTH_TRY(BERTH_GPU_CALL(gpu, mipmap_map, &held->mipmap,
                             ((const memory_state *)tiling->whole->state)->external, &desc));
    tiled->tiles = held->mipmap;
    held->whole = tiling->whole;
    berth_memory_retain(held->whole);
    return BERTH_OK;
}

berth_status berth_gpu_memory_tile(berth_memory *tiled, const berth_tiling *tiling) {
    if (!berth_gpu_of(tiled->device)->driver->mipmap_map)
        return BERTH_FAIL(BERTH_UNSUPPORTED, "a HIP device maps only images that lie row by row");
    if (!((const memory_state *)tiling->whole->state)->external)
        return BERTH_FAIL(BERTH_INVALID_ARGUMENT,
                          "a tiled image lies only in memory that a graphics API exported");
    return make(tiled, 0, map_mipmap, tiling);
}

/* Finding GPUs, and what all work on one shares. */
#include "backends/cuda/enumerate.h"
#include "backends/gpu/backend.h"
#include "backends/gpu/vendor.h"
#include "os/library.h"

#include <stdio.h>
#include <string.h>

static berth_status synchronize(berth_device *device, berth_device_streams streams) {
    berth_gpu *gpu = berth_gpu_of(device);
    return BERTH_GPU_CURRENT(gpu,
                             streams == BERTH_DEFAULT_STREAM
                                 ? BERTH_GPU_CALL(gpu, stream_wait, NULL)
                                 : berth_gpu_check(gpu, gpu->driver->device_wait(), "device_wait"));
}

static bool may_synchronize(const berth_device *device) {
    return berth_gpu_may_synchronize(berth_gpu_of(device));
}

static void begin_external_wait(berth_device *device) {
    berth_gpu_of(device)->untracked_waits++;
}

static void end_external_wait(berth_device *device, berth_stream *stream) {
    if (stream)
        berth_gpu_stream_mark_external_wait(stream);
    berth_gpu_of(device)->untracked_waits--;
}

static const berth_backend backend = {
    .synchronize = synchronize,
    .memory_create = berth_gpu_memory_create,
    .memory_allocate = berth_gpu_memory_allocate,
    .memory_import = berth_gpu_memory_import,
    .memory_export = berth_gpu_memory_export,
    .memory_access = berth_gpu_memory_access,
    .memory_destroy = berth_gpu_memory_destroy,
    .memory_tile = berth_gpu_memory_tile,
    .semaphore_import = berth_gpu_semaphore_import,
    .copy = berth_gpu_copy,
    .convert = berth_gpu_convert,
    .convert_frame = berth_gpu_convert_frame,
    .write_frame = berth_gpu_write_frame,
    .stream_create = berth_gpu_stream_create,
    .stream_lend = berth_gpu_stream_lend,
    .stream_wait = berth_gpu_stream_wait,
    .stream_signal = berth_gpu_stream_signal,
    .stream_submit = berth_gpu_stream_submit,
    .stream_drain = berth_gpu_stream_drain,
    .stream_status = berth_gpu_stream_status,
    .stream_destroy = berth_gpu_stream_destroy,
    .stream_issue = berth_gpu_stream_issue,
    .stream_trim = berth_gpu_stream_trim,
    .join_graphics = berth_gpu_join_graphics,
    .may_synchronize = may_synchronize,
    .begin_external_wait = begin_external_wait,
    .end_external_wait = end_external_wait,
};

static const berth_gpu_vendor *const vendors[] = {&berth_cuda_vendor, &berth_hip_vendor};
static berth_gpu_driver drivers[BERTH_COUNT_OF(vendors)];
static berth_gpu gpus[BERTH_COUNT_OF(vendors) * BERTH_GPU_MOST_DEVICES];
static size_t gpu_count;

berth_status berth_gpu_symbols_load(const char *const *libraries, const berth_gpu_symbol *symbols,
                                    size_t count, void *table) {
    void *library = NULL;
    while (berth_os_library_open(*libraries, &library) != BERTH_OK)
        if (!*++libraries)
            return BERTH_SYSTEM_ERROR;
    for (size_t i = 0; i < count; i++) {
        void *address = berth_os_library_symbol(library, symbols[i].name);
        if (!address)
            return BERTH_FAIL(BERTH_UNSUPPORTED, "%s lacks %s", *libraries, symbols[i].name);
        memcpy((char *)table + symbols[i].offset, &address, sizeof address);
    }
    return BERTH_OK;
}

int berth_gpu_attribute(const berth_gpu *gpu, int attribute) {
    int value = 0;
    return gpu->driver->device_attribute(&value, attribute, gpu->handle) == 0 ? value : 0;
}

/* In the order of the bytes, as Vulkan has them. `dashes` has a bit for each byte after one. */
static void write_id(char *text, const char *prefix, const char *bytes, size_t count,
                     uint32_t dashes) {
    char *end = text + sprintf(text, "%s", prefix);
    for (size_t i = 0; i < count; i++)
        end += sprintf(end, "%s%02x", dashes >> i & 1 ? "-" : "", (unsigned char)bytes[i]);
}

static void read_ids(const berth_gpu *gpu, berth_gpu_ids *ids) {
    const berth_gpu_driver *driver = gpu->driver;
    char bytes[32] = "";
    unsigned node_mask = 0;
    if (driver->device_pci_id(bytes, sizeof bytes - 1, gpu->handle) == 0)
        (void)snprintf(ids->of[BERTH_DEVICE_PCI], sizeof *ids->of, "pci:%s", bytes);
    if (driver->device_uuid(bytes, gpu->handle) == 0)
        write_id(ids->of[BERTH_DEVICE_UUID], "uuid:", bytes, 16,
                 1 << 4 | 1 << 6 | 1 << 8 | 1 << 10);
    if (driver->device_luid && driver->device_luid(bytes, &node_mask, gpu->handle) == 0)
        write_id(ids->of[BERTH_DEVICE_LUID], "luid:", bytes, 8, 0);
    (void)driver->device_name(ids->of[BERTH_DEVICE_MODEL], sizeof *ids->of - 1, gpu->handle);
}

/* An id that has been given out stays as it is. */
static void add_ids(berth_gpu *gpu, const berth_gpu_ids *ids) {
    for (size_t i = 0; i < BERTH_DEVICE_IDS; i++)
        if (!gpu->device.ids[i] && *ids->of[i])
            gpu->device.ids[i] = memcpy(gpu->ids.of[i], ids->of[i], sizeof *ids->of);
}

static berth_status start(berth_gpu *gpu) {
    static const char cause[] = "were the visible devices, or their order, changed since?";
    int count = 0;
    BERTH_TRY(BERTH_GPU_CALL(gpu, init, 0));
    BERTH_TRY(BERTH_GPU_CALL(gpu, device_count, &count));
    if (gpu->ordinal >= count)
        return BERTH_FAIL(BERTH_SYSTEM_ERROR, "%s was listed, but the driver has only %d: %s",
                          gpu->name, count, cause);
    BERTH_TRY(BERTH_GPU_CALL(gpu, device_get, &gpu->handle, gpu->ordinal));
    berth_gpu_ids ids = {0};
    read_ids(gpu, &ids);
    const char *listed = gpu->device.ids[BERTH_DEVICE_UUID];
    if (listed && strcmp(listed, ids.of[BERTH_DEVICE_UUID]) != 0)
        return BERTH_FAIL(BERTH_SYSTEM_ERROR, "%s was listed as %s, but the driver has %s: %s",
                          gpu->name, listed, ids.of[BERTH_DEVICE_UUID], cause);
    if (!gpu->vendor->describe(gpu))
        return BERTH_FAIL(BERTH_UNSUPPORTED, "%s is too old for Berth's kernels", gpu->name);
    add_ids(gpu, &ids);
    gpu->started = true;
    return BERTH_OK;
}

berth_status berth_gpu_start(berth_gpu *gpu) {
    if (gpu->started)
        return BERTH_OK;
    pthread_mutex_lock(&gpu->start_lock);
    berth_status status = gpu->started ? BERTH_OK : start(gpu);
    pthread_mutex_unlock(&gpu->start_lock);
    return status;
}

static void add_devices(const berth_gpu_vendor *vendor, berth_gpu_driver *driver) {
    if (!vendor->load(driver))
        return;
    /* CUDA counts its devices only once someone has started it, and then nothing is left to spare.
     * HIP leaves out the GPUs that it has no code for, which only HIP itself can tell. */
    int count = 0;
    berth_gpu_ids ids[BERTH_GPU_MOST_DEVICES] = {0};
    bool enumerated = vendor == &berth_cuda_vendor && driver->device_count(&count) != 0 &&
                      berth_cuda_enumerate(ids, &count);
    if (!enumerated && (driver->init(0) != 0 || driver->device_count(&count) != 0))
        return;
    for (int ordinal = 0; ordinal < count && ordinal < BERTH_GPU_MOST_DEVICES; ordinal++) {
        berth_gpu *gpu = &gpus[gpu_count];
        *gpu = (berth_gpu){
            .device = {gpu->name, &backend, .semaphore_imports = BERTH_HOST_SEMAPHORES,
                       .has_streams = true, .pci_vendor = vendor->pci_id, .ordinal = ordinal},
            .vendor = vendor,
            .driver = driver,
            .ordinal = ordinal,
            .start_lock = PTHREAD_MUTEX_INITIALIZER,
            .service_lock = PTHREAD_MUTEX_INITIALIZER,
            .waits_lock = PTHREAD_MUTEX_INITIALIZER,
            .deferred_lock = PTHREAD_MUTEX_INITIALIZER,
            .deferred_end = &gpu->deferred,
        };
        (void)snprintf(gpu->name, sizeof gpu->name, "%s:%d", vendor->name, ordinal);
        if (enumerated)
            add_ids(gpu, &ids[ordinal]);
        gpu_count += enumerated || start(gpu) == BERTH_OK;
    }
}

static void find_devices(void) {
    /* A missing driver is no error, and our caller may be in the middle of reporting one. */
    char error[BERTH_ERROR_CAPACITY];
    (void)snprintf(error, sizeof error, "%s", berth_last_error());
    for (size_t i = 0; i < BERTH_COUNT_OF(vendors); i++)
        add_devices(vendors[i], &drivers[i]);
    berth_set_error("%s", error);
}

berth_device *berth_gpu_device_at(size_t index) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, find_devices);
    return index < gpu_count ? &gpus[index].device : NULL;
}

berth_gpu *berth_gpu_of(const berth_device *device) {
    return device && device->backend == &backend ? (berth_gpu *)device : NULL;
}

berth_status berth_gpu_check(const berth_gpu *gpu, int result, const char *call) {
    if (result == 0)
        return BERTH_OK;
    const char *name = NULL;
    (void)gpu->driver->error_name(result, &name);
    berth_set_error("%s: the driver answered %s with %s (%d)", gpu->name, call,
                    name ? name : "an unknown error", result);
    return result == BERTH_GPU_INVALID_VALUE   ? BERTH_INVALID_ARGUMENT
           : result == BERTH_GPU_OUT_OF_MEMORY ? BERTH_OUT_OF_MEMORY
           : result == BERTH_GPU_NOT_SUPPORTED ? BERTH_UNSUPPORTED
                                               : BERTH_SYSTEM_ERROR;
}

berth_status berth_gpu_enter(berth_gpu *gpu, int *saved) {
    BERTH_TRY(berth_gpu_start(gpu));
    return berth_gpu_check(gpu, gpu->vendor->enter(gpu, saved), "making the device current");
}

void berth_gpu_leave(const berth_gpu *gpu, int saved) {
    gpu->vendor->leave(gpu, saved);
}

static berth_status destroy_deferred(berth_gpu *gpu) {
    while (gpu->deferred) {
        berth_gpu_deferred_free *first = gpu->deferred;
        gpu->deferred = first->next;
        first->destroy(gpu, first);
    }
    gpu->deferred_end = &gpu->deferred;
    return BERTH_OK;
}

/* Releases the lock, which has kept any new wait from beginning meanwhile. */
static void flush_and_unlock(berth_gpu *gpu) {
    if (gpu->deferred && berth_gpu_may_synchronize(gpu))
        (void)BERTH_GPU_CURRENT(gpu, destroy_deferred(gpu));
    pthread_mutex_unlock(&gpu->deferred_lock);
}

void berth_gpu_flush_frees(berth_gpu *gpu) {
    pthread_mutex_lock(&gpu->deferred_lock);
    flush_and_unlock(gpu);
}

void berth_gpu_defer_free(berth_gpu *gpu, berth_gpu_deferred_free *deferred) {
    pthread_mutex_lock(&gpu->deferred_lock);
    deferred->next = NULL;
    *gpu->deferred_end = deferred;
    gpu->deferred_end = &deferred->next;
    flush_and_unlock(gpu);
}

void berth_gpu_begin_wait(berth_gpu *gpu) {
    pthread_mutex_lock(&gpu->waits_lock);
    pthread_mutex_lock(&gpu->deferred_lock);
    gpu->pending_waits++;
    pthread_mutex_unlock(&gpu->deferred_lock);
    pthread_mutex_unlock(&gpu->waits_lock);
}

bool berth_gpu_try_lock_waits(berth_gpu *gpu) {
    pthread_mutex_lock(&gpu->waits_lock);
    if (berth_gpu_may_synchronize(gpu))
        return true;
    berth_gpu_unlock_waits(gpu);
    return false;
}

void berth_gpu_unlock_waits(berth_gpu *gpu) {
    pthread_mutex_unlock(&gpu->waits_lock);
}

void berth_gpu_end_wait(berth_gpu *gpu) {
    pthread_mutex_lock(&gpu->deferred_lock);
    gpu->pending_waits--;
    flush_and_unlock(gpu);
}

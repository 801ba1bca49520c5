/* Semaphores that a GPU's driver imports, and that only its streams can work. */
#include "backends/cpu/backend.h"
#include "backends/gpu/backend.h"
#include "backends/gpu/vendor.h"
#include "os/file.h"

#include <stdlib.h>

typedef struct driver_semaphore {
    berth_semaphore base;
    berth_gpu_deferred_free deferred;
    void *external;
    int type;
    berth_handle kept; /* no driver takes over an NT handle */
} driver_semaphore;

static const struct semaphore_type {
    int type;
    berth_semaphore_kind kind;
    berth_gpu_handle_kind by;
} types[] = {
    [BERTH_SEMAPHORE_TIMELINE_FD] = {BERTH_GPU_TIMELINE_FD, BERTH_TIMELINE, BERTH_GPU_BY_FD},
    [BERTH_SEMAPHORE_BINARY_FD] = {BERTH_GPU_BINARY_FD, BERTH_BINARY, BERTH_GPU_BY_FD},
    [BERTH_SEMAPHORE_TIMELINE_WIN32] = {BERTH_GPU_TIMELINE_WIN32, BERTH_TIMELINE,
                                        BERTH_GPU_BY_HANDLE_OR_NAME},
    [BERTH_SEMAPHORE_BINARY_WIN32] = {BERTH_GPU_BINARY_WIN32, BERTH_BINARY,
                                      BERTH_GPU_BY_HANDLE_OR_NAME},
    [BERTH_SEMAPHORE_BINARY_WIN32_KMT] = {BERTH_GPU_BINARY_WIN32_KMT, BERTH_BINARY,
                                          BERTH_GPU_BY_HANDLE},
    [BERTH_SEMAPHORE_D3D12_FENCE] = {BERTH_GPU_D3D12_FENCE, BERTH_TIMELINE,
                                     BERTH_GPU_BY_HANDLE_OR_NAME},
    [BERTH_SEMAPHORE_D3D11_FENCE] = {BERTH_GPU_D3D11_FENCE, BERTH_TIMELINE,
                                     BERTH_GPU_BY_HANDLE_OR_NAME},
    [BERTH_SEMAPHORE_D3D11_KEYED_MUTEX] = {BERTH_GPU_KEYED_MUTEX, BERTH_KEYED_MUTEX,
                                           BERTH_GPU_BY_HANDLE_OR_NAME},
    [BERTH_SEMAPHORE_D3D11_KEYED_MUTEX_KMT] = {BERTH_GPU_KEYED_MUTEX_KMT, BERTH_KEYED_MUTEX,
                                               BERTH_GPU_BY_HANDLE},
    [BERTH_SEMAPHORE_NVSCISYNC] = {BERTH_GPU_NVSCISYNC, BERTH_BINARY, BERTH_GPU_BY_OBJECT},
};

berth_status berth_gpu_handle_prepare(berth_gpu_handle_kind kind, berth_handle handle,
                                      void *pointer, berth_gpu_handle *prepared,
                                      berth_handle *duplicate) {
    *prepared = (berth_gpu_handle){0};
    *duplicate = BERTH_NO_HANDLE;
    if (kind == BERTH_GPU_BY_FD) {
        BERTH_TRY(berth_os_handle_duplicate(handle, duplicate));
        prepared->fd = (int)*duplicate;
    } else if (kind == BERTH_GPU_BY_OBJECT) {
        BERTH_REQUIRE(pointer);
        prepared->object = pointer;
    } else if (kind == BERTH_GPU_BY_HANDLE) {
        /* A KMT handle is a number for the whole system, which nobody owns. */
        if (!handle || pointer)
            return BERTH_FAIL(BERTH_INVALID_ARGUMENT, "this type needs a handle, and has no name");
        prepared->win32.handle = (void *)handle;
    } else {
        BERTH_TRY(berth_handle_or_name_check(handle, pointer));
        prepared->win32.name = pointer;
        if (handle) {
            BERTH_TRY(berth_os_handle_duplicate(handle, duplicate));
            prepared->win32.handle = (void *)*duplicate;
        }
    }
    return BERTH_OK;
}

static berth_status refuse_signal(berth_semaphore *semaphore, uint64_t value) {
    (void)value;
    return BERTH_FAIL(BERTH_UNSUPPORTED, "only a stream of %s can work its driver's semaphore",
                      semaphore->device->name);
}

static berth_status refuse_wait(berth_semaphore *semaphore, uint64_t value,
                                berth_wait_limit limit) {
    (void)limit;
    return refuse_signal(semaphore, value);
}

static berth_status refuse_value(berth_semaphore *semaphore, uint64_t *value) {
    *value = 0;
    return refuse_signal(semaphore, 0);
}

static void destroy(const berth_gpu *gpu, berth_gpu_deferred_free *deferred) {
    driver_semaphore *self = (void *)((char *)deferred - offsetof(driver_semaphore, deferred));
    (void)gpu->driver->semaphore_destroy(self->external);
    berth_os_handle_close(self->kept);
    free(self);
}

static void dispose(berth_semaphore *semaphore) {
    berth_gpu *gpu = berth_gpu_of(semaphore->device);
    berth_gpu_defer_free(gpu, &((driver_semaphore *)semaphore)->deferred);
    gpu->held_objects--;
}

berth_status berth_gpu_semaphore_import(berth_device *device, const berth_semaphore_desc *desc,
                                        berth_semaphore **semaphore) {
    static const berth_semaphore_ops ops = {
        .wait = refuse_wait, .signal = refuse_signal, .value = refuse_value, .destroy = dispose};
    berth_gpu *gpu = berth_gpu_of(device);
    if (!(gpu->driver_semaphores & BERTH_BIT(desc->type)))
        return berth_cpu_semaphore_import(device, desc, semaphore);
    const struct semaphore_type *type = &types[desc->type];
    if (type->by == BERTH_GPU_BY_HANDLE_OR_NAME && desc->pointer &&
        !gpu->vendor->takes_semaphore_names)
        return BERTH_FAIL(BERTH_UNSUPPORTED, "%s opens no semaphore by its name: give its handle",
                          gpu->name);
    berth_gpu_semaphore_desc theirs = {.type = type->type};
    berth_handle duplicate = BERTH_NO_HANDLE;
    BERTH_TRY(berth_gpu_handle_prepare(type->by, desc->handle, desc->pointer, &theirs.handle,
                                       &duplicate));
    driver_semaphore *self = malloc(sizeof *self);
    void *external = NULL;
    berth_status status =
        self ? BERTH_GPU_CURRENT(gpu, BERTH_GPU_CALL(gpu, semaphore_import, &external, &theirs))
             : BERTH_NO_MEMORY();
    if (!self || status != BERTH_OK) {
        berth_os_handle_close(duplicate);
        free(self);
        /* A driver calls a bad handle anything from an unknown error to a failure of the system. */
        if (status != BERTH_OUT_OF_MEMORY)
            berth_prefix_error("the handle is not a Berth semaphore, nor one of this GPU's");
        return status == BERTH_SYSTEM_ERROR ? BERTH_INVALID_ARGUMENT : status;
    }
    *self = (driver_semaphore){{1, &ops, type->kind, device},
                               {NULL, destroy},
                               external,
                               type->type,
                               type->by == BERTH_GPU_BY_FD ? BERTH_NO_HANDLE : duplicate};
    gpu->held_objects++;
    *semaphore = &self->base;
    return BERTH_OK;
}

static berth_status issue_point(berth_gpu_queue *queue, const berth_semaphore_point *point,
                                bool wait) {
    const driver_semaphore *self = (const driver_semaphore *)point->semaphore;
    berth_gpu_semaphore_params params = {0};
    if (self->type == BERTH_GPU_NVSCISYNC) {
        params.fence = (void *)(uintptr_t)point->value;
    } else if (self->base.kind == BERTH_TIMELINE) {
        params.value = point->value;
    } else if (self->base.kind == BERTH_KEYED_MUTEX) {
        params.key = point->value;
        /* The stream would run on after a timeout, with nothing to tell us. */
        params.timeout_ms = wait ? UINT32_MAX : 0;
    }
    const berth_gpu *gpu = queue->gpu;
    return wait ? BERTH_GPU_CALL(gpu, semaphore_wait, &self->external, &params, 1, queue->native)
                : BERTH_GPU_CALL(gpu, semaphore_signal, &self->external, &params, 1, queue->native);
}

static berth_status issue_wait(berth_gpu_queue *queue, void *point) {
    return issue_point(queue, point, true);
}

static berth_status issue_signal(berth_gpu_queue *queue, void *point) {
    return issue_point(queue, point, false);
}

static void retire_point(void *point) {
    berth_semaphore_release(((berth_semaphore_point *)point)->semaphore);
}

berth_status berth_gpu_semaphore_queue(berth_stream *stream, berth_semaphore_point point,
                                       bool wait) {
    static const berth_gpu_work waiting = {issue_wait, retire_point, true};
    static const berth_gpu_work signalling = {issue_signal, retire_point, false};
    berth_semaphore_retain(point.semaphore);
    return berth_gpu_submit(berth_gpu_of(point.semaphore->device), stream,
                            wait ? &waiting : &signalling, &point, sizeof point);
}

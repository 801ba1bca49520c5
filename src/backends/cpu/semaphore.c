/* Drivers' semaphores, worked from the host. */
#include "core/semaphore.h"

#include "backends/cpu/backend.h"
#include "os/fence.h"
#include "os/wait.h"

#include <stdlib.h>

/* Nothing can interrupt these waits, so a cancelled one ends with its slice. */
enum { SLICE_NS = 50 * 1000 * 1000 };

typedef struct driver_semaphore {
    berth_semaphore base;
    berth_os_fence fence;
} driver_semaphore;

static const berth_os_fence *fence_of(const berth_semaphore *semaphore) {
    return &((const driver_semaphore *)semaphore)->fence;
}

static berth_status wait_for(berth_semaphore *semaphore, uint64_t value, berth_wait_limit limit) {
    berth_handle event = BERTH_NO_HANDLE;
    berth_status status = BERTH_TIMEOUT;
    for (bool last = false; status == BERTH_TIMEOUT && !last;) {
        bool cancelled = limit.cancelled && atomic_load(limit.cancelled);
        uint64_t until = berth_os_deadline(cancelled ? 0 : SLICE_NS);
        if (!limit.cancelled || until > limit.deadline_ns)
            until = limit.deadline_ns;
        status = berth_os_fence_wait(fence_of(semaphore), value, until, &event);
        last = cancelled || until == limit.deadline_ns;
    }
    berth_os_handle_close(event);
    return status;
}

static berth_status read_value(berth_semaphore *semaphore, uint64_t *value) {
    return berth_os_fence_query(fence_of(semaphore), value);
}

static berth_status signal_with(berth_semaphore *semaphore, uint64_t value) {
    if (semaphore->kind == BERTH_TIMELINE) {
        uint64_t old = 0;
        BERTH_TRY(read_value(semaphore, &old));
        BERTH_TRY(berth_timeline_check_rise(old, value));
        if (value == old)
            return BERTH_OK;
    }
    return berth_os_fence_signal(fence_of(semaphore), value);
}

static void destroy(berth_semaphore *semaphore) {
    berth_os_fence_close(fence_of(semaphore));
    free(semaphore);
}

static const berth_semaphore_ops wait_only_ops = {.wait = wait_for, .destroy = destroy};
static const berth_semaphore_ops all_ops = {
    .wait = wait_for,
    .signal = signal_with,
    .value = read_value,
    .destroy = destroy,
};

berth_status berth_cpu_semaphore_import(berth_device *device, const berth_semaphore_desc *desc,
                                        berth_semaphore **semaphore) {
    (void)device; /* both CPU devices can use it */
    if (desc->type == BERTH_SEMAPHORE_D3D12_FENCE)
        BERTH_TRY(berth_handle_or_name_check(desc->handle, desc->pointer));
    berth_os_fence fence;
    BERTH_TRY(berth_os_fence_import(desc, &fence));
    driver_semaphore *self = malloc(sizeof *self);
    if (!self) {
        berth_os_fence_close(&fence);
        return BERTH_NO_MEMORY();
    }
    *self = (driver_semaphore){{1, fence.wait_only ? &wait_only_ops : &all_ops, fence.kind, NULL},
                               fence};
    *semaphore = &self->base;
    return BERTH_OK;
}

#include "os/fence.h"

#include "os/linux/dma.h"

#include <inttypes.h>

static berth_os_syncobj syncobj_of(const berth_os_fence *fence) {
    return (berth_os_syncobj){fence->object, fence->id};
}

berth_status berth_os_fence_import(const berth_semaphore_desc *desc, berth_os_fence *fence) {
    *fence = (berth_os_fence){
        .kind = desc->type == BERTH_SEMAPHORE_TIMELINE_FD ? BERTH_TIMELINE : BERTH_BINARY,
        .wait_only = desc->type == BERTH_SEMAPHORE_SYNC_FILE,
    };
    if (fence->wait_only)
        return berth_os_sync_file_import(desc->handle, &fence->object);
    berth_os_syncobj syncobj = {0};
    BERTH_TRY(BERTH_IN_CONTEXT(berth_os_syncobj_import(desc->handle, &syncobj),
                               "handle %" PRIdPTR " is not a Berth semaphore", desc->handle));
    fence->object = syncobj.node;
    fence->id = syncobj.id;
    return BERTH_OK;
}

void berth_os_fence_close(const berth_os_fence *fence) {
    berth_os_handle_close(fence->object);
}

berth_status berth_os_fence_wait(const berth_os_fence *fence, uint64_t value, uint64_t deadline_ns,
                                 berth_handle *event) {
    (void)event;
    if (fence->wait_only)
        return berth_os_sync_file_wait(fence->object, deadline_ns);
    if (fence->kind == BERTH_TIMELINE)
        return value == 0 ? BERTH_OK : berth_os_syncobj_wait(syncobj_of(fence), value, deadline_ns);
    BERTH_TRY(berth_os_syncobj_wait(syncobj_of(fence), 0, deadline_ns));
    return berth_os_syncobj_reset(syncobj_of(fence));
}

berth_status berth_os_fence_signal(const berth_os_fence *fence, uint64_t value) {
    return berth_os_syncobj_signal(syncobj_of(fence), fence->kind == BERTH_TIMELINE ? value : 0);
}

berth_status berth_os_fence_query(const berth_os_fence *fence, uint64_t *value) {
    return berth_os_syncobj_query(syncobj_of(fence), value);
}

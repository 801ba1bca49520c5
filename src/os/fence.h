/* A graphics driver's semaphore, worked from the host: a sync_file or a DRM syncobj on Linux, and a
 * Direct3D 12 fence on Windows. */
#ifndef BERTH_OS_FENCE_H
#define BERTH_OS_FENCE_H

#include "os/file.h"

#include <berth/semaphore.h>

typedef struct berth_os_fence {
    berth_semaphore_kind kind;
    bool wait_only;
    /* The rest is the system's own. */
    intptr_t object;
    uint32_t id;
} berth_os_fence;

berth_status berth_os_fence_import(const berth_semaphore_desc *desc, berth_os_fence *fence);
void berth_os_fence_close(const berth_os_fence *fence);

/* Returns BERTH_TIMEOUT, with no message, at its deadline. Calls that go on with one wait share an
 * `event`, which starts as BERTH_NO_HANDLE and which the caller closes. */
berth_status berth_os_fence_wait(const berth_os_fence *fence, uint64_t value, uint64_t deadline_ns,
                                 berth_handle *event);
berth_status berth_os_fence_signal(const berth_os_fence *fence, uint64_t value);
berth_status berth_os_fence_query(const berth_os_fence *fence, uint64_t *value);

#endif

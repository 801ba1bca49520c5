/* The kernel's objects for sharing with devices: dma-buf, sync_file and DRM syncobj.
 * A wait returns BERTH_TIMEOUT, with no message, at its deadline. */
#ifndef BERTH_OS_LINUX_DMA_H
#define BERTH_OS_LINUX_DMA_H

#include "os/file.h"

berth_status berth_os_sync_file_import(berth_handle handle, berth_handle *fence);
berth_status berth_os_sync_file_wait(berth_handle fence, uint64_t deadline_ns);

/* Lives as long as `node` is open. Point 0 is the binary state, and the others are a timeline. */
typedef struct berth_os_syncobj {
    berth_handle node;
    uint32_t id;
} berth_os_syncobj;

berth_status berth_os_syncobj_import(berth_handle handle, berth_os_syncobj *syncobj);
berth_status berth_os_syncobj_wait(berth_os_syncobj syncobj, uint64_t point, uint64_t deadline_ns);
berth_status berth_os_syncobj_signal(berth_os_syncobj syncobj, uint64_t point);
berth_status berth_os_syncobj_reset(berth_os_syncobj syncobj);
berth_status berth_os_syncobj_query(berth_os_syncobj syncobj, uint64_t *point);

#endif

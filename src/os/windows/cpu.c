#include "os/cpu.h"

#include "os/windows/win32.h"

size_t berth_os_cpu_count(void) {
    return GetActiveProcessorCount(ALL_PROCESSOR_GROUPS);
}

berth_os_cpu_extensions berth_os_cpu_find_extensions(void) {
    return (berth_os_cpu_extensions){0};
}

void berth_os_yield(void) {
    SwitchToThread();
}

/* Windows gives large pages only when they are allocated, and only to a privileged user. */
void berth_os_pages_prefer_huge(void *address, size_t size) {
    (void)address, (void)size;
}

#include "os/thread.h"

#include "os/cpu.h"
#include "os/windows/win32.h"

berth_status berth_os_thread_start(const char *name, void *(*body)(void *argument), void *argument,
                                   pthread_t *thread) {
    int error = pthread_create(thread, NULL, body, argument);
    return error
               ? BERTH_FAIL(BERTH_SYSTEM_ERROR, "cannot start the thread %s: errno %d", name, error)
               : BERTH_OK;
}

/* Windows has no fork. */
void berth_os_forks_block(void) {}

void berth_os_forks_allow(void) {}

long berth_os_process_id(void) {
    return (long)GetCurrentProcessId();
}

size_t berth_os_processor_count(void) {
    DWORD_PTR allowed = 0;
    DWORD_PTR all = 0;
    /* A mask covers only one group of 64, so it counts only where it rules something out. */
    if (GetProcessAffinityMask(GetCurrentProcess(), &allowed, &all) && allowed != all)
        return (size_t)__builtin_popcountll(allowed);
    return berth_os_cpu_count();
}

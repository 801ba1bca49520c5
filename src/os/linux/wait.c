#include "os/wait.h"

#include "os/linux/time.h"

#include <limits.h>
#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

uint64_t berth_os_now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * BERTH_NS_PER_SECOND + (uint64_t)now.tv_nsec;
}

void berth_os_sleep(uint64_t duration_ns) {
    struct timespec duration = berth_os_timespec(duration_ns);
    nanosleep(&duration, NULL);
}

berth_status berth_os_word_name_create(uint64_t *name) {
    *name = 0;
    return BERTH_OK;
}

void berth_os_word_sleep(berth_os_word word, uint32_t expected, uint64_t deadline_ns) {
    struct timespec deadline = berth_os_timespec(deadline_ns);
    syscall(SYS_futex, word.address, FUTEX_WAIT_BITSET, expected,
            deadline_ns == UINT64_MAX ? NULL : &deadline, NULL, FUTEX_BITSET_MATCH_ANY);
}

void berth_os_word_wake_all(berth_os_word word, uint32_t before) {
    (void)before;
    syscall(SYS_futex, word.address, FUTEX_WAKE, INT_MAX, NULL, NULL, 0);
}

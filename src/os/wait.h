/* Time, and sleeping on a word that other processes may share. */
#ifndef BERTH_OS_WAIT_H
#define BERTH_OS_WAIT_H

#include "base/status.h"

#include <stdatomic.h>
#include <stdint.h>

uint64_t berth_os_now_ns(void);

/* Deadlines are on that clock, and UINT64_MAX is none. */
static inline uint64_t berth_os_deadline(uint64_t timeout_ns) {
    uint64_t deadline = 0;
    if (timeout_ns == UINT64_MAX ||
        __builtin_add_overflow(berth_os_now_ns(), timeout_ns, &deadline))
        return UINT64_MAX;
    return deadline;
}

/* May return early. */
void berth_os_sleep(uint64_t duration_ns);

typedef struct berth_os_word {
    _Atomic uint32_t *address;
    /* What all processes know it by, where the system does not go by the address. 0 for a word of
     * this process alone. */
    uint64_t name;
} berth_os_word;

berth_status berth_os_word_name_create(uint64_t *name);
/* Sleeps while the word holds `expected`. May return early. */
void berth_os_word_sleep(berth_os_word word, uint32_t expected, uint64_t deadline_ns);
/* For a word that has just been changed from `before`. */
void berth_os_word_wake_all(berth_os_word word, uint32_t before);

/* One turn of a spin. */
static inline void berth_os_pause(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("isb");
#endif
}

#endif

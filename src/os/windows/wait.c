/* WaitOnAddress reaches only one process. Between processes, each value of a word has an event,
 * named after the word and the value, that lives for as long as somebody sleeps on that value.
 *
 * A sleeper creates the event and then looks at the word; a waker changes the word and then opens
 * the event. So either the sleeper sees the change, or the waker finds the event. Nobody resets
 * one, so no sleeper takes another's wake, and a death leaves nothing behind to repair. */
#include "os/wait.h"

#include "os/windows/win32.h"

#include <inttypes.h>
#include <pthread.h>
#include <sddl.h>
#include <stdio.h>

enum { NS_PER_SECOND = 1000 * 1000 * 1000, NS_PER_MS = 1000 * 1000, NS_PER_TICK = 100 };
/* CREATE_WAITABLE_TIMER_HIGH_RESOLUTION, which is newer than some headers. */
enum { PRECISE_TIMER = 2 };

uint64_t berth_os_now_ns(void) {
    LARGE_INTEGER count;
    LARGE_INTEGER frequency;
    QueryPerformanceCounter(&count);
    QueryPerformanceFrequency(&frequency);
    uint64_t ticks = (uint64_t)count.QuadPart;
    uint64_t per_second = (uint64_t)frequency.QuadPart;
    return ticks / per_second * NS_PER_SECOND + ticks % per_second * NS_PER_SECOND / per_second;
}

DWORD berth_win32_milliseconds_until(uint64_t deadline_ns) {
    if (deadline_ns == UINT64_MAX)
        return INFINITE;
    uint64_t now = berth_os_now_ns();
    uint64_t left = deadline_ns > now ? (deadline_ns - now - 1) / NS_PER_MS + 1 : 0;
    return left < INFINITE ? (DWORD)left : INFINITE - 1;
}

/* Sleep would last until the system's next tick, up to 16 ms away. */
void berth_os_sleep(uint64_t duration_ns) {
    HANDLE timer = CreateWaitableTimerExW(NULL, NULL, PRECISE_TIMER, TIMER_ALL_ACCESS);
    LARGE_INTEGER from_now = {.QuadPart = -(LONGLONG)(duration_ns / NS_PER_TICK + 1)};
    if (timer && SetWaitableTimer(timer, &from_now, 0, NULL, NULL, FALSE))
        WaitForSingleObject(timer, INFINITE);
    berth_os_handle_close((berth_handle)timer);
}

berth_status berth_os_word_name_create(uint64_t *name) {
    BERTH_TRY(berth_win32_random(name, sizeof *name));
    *name |= 1;
    return BERTH_OK;
}

typedef struct event_name {
    char text[64];
} event_name;

static event_name name_event(berth_os_word word, uint32_t value) {
    event_name name;
    (void)snprintf(name.text, sizeof name.text, "Global\\berth-wake-%016" PRIx64 "-%08" PRIx32,
                   word.name, value);
    return name;
}

static SECURITY_ATTRIBUTES open_to_peers = {.nLength = sizeof open_to_peers};

/* A peer may be any user, at any level of integrity. It may wait and wake. */
static void describe_access(void) {
    ConvertStringSecurityDescriptorToSecurityDescriptorA("D:(A;;0x100002;;;WD)S:(ML;;NW;;;LW)",
                                                         SDDL_REVISION_1,
                                                         &open_to_peers.lpSecurityDescriptor, NULL);
}

void berth_os_word_sleep(berth_os_word word, uint32_t expected, uint64_t deadline_ns) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    DWORD timeout = berth_win32_milliseconds_until(deadline_ns);
    if (!word.name) {
        WaitOnAddress((void *)word.address, &expected, sizeof expected, timeout);
        return;
    }
    pthread_once(&once, describe_access);
    HANDLE event = CreateEventExA(&open_to_peers, name_event(word, expected).text,
                                  CREATE_EVENT_MANUAL_RESET, SYNCHRONIZE);
    bool timed_out = event && atomic_load(word.address) == expected &&
                     WaitForSingleObject(event, timeout) == WAIT_TIMEOUT;
    berth_os_handle_close((berth_handle)event);
    /* A stranger has set the event or taken its name. That must not make us spin. */
    if (!timed_out && atomic_load(word.address) == expected)
        berth_os_sleep(NS_PER_MS);
}

void berth_os_word_wake_all(berth_os_word word, uint32_t before) {
    if (!word.name) {
        WakeByAddressAll((void *)word.address);
        return;
    }
    HANDLE event = OpenEventA(EVENT_MODIFY_STATE, FALSE, name_event(word, before).text);
    if (event) {
        SetEvent(event);
        CloseHandle(event);
    }
}

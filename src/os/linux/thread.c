#include "os/thread.h"

#include "os/linux/error.h"

#include <sched.h>
#include <signal.h>
#include <unistd.h>

berth_status berth_os_thread_start(const char *name, void *(*body)(void *argument), void *argument,
                                   pthread_t *thread) {
    sigset_t blocked;
    sigset_t before;
    sigfillset(&blocked);
    /* Faults stay open: blocked, they would bypass the host's crash handler. */
    static const int faults[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL};
    for (size_t i = 0; i < sizeof faults / sizeof *faults; i++)
        sigdelset(&blocked, faults[i]);
    pthread_sigmask(SIG_SETMASK, &blocked, &before);
    int error = pthread_create(thread, NULL, body, argument);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (error) {
        errno = error;
        return berth_os_fail("start a thread");
    }
    pthread_setname_np(*thread, name);
    return BERTH_OK;
}

static pthread_rwlock_t fork_lock = PTHREAD_RWLOCK_INITIALIZER;

static void wait_to_fork(void) {
    pthread_rwlock_wrlock(&fork_lock);
}

/* Only the thread that took the lock may release it, and the child's has another id. */
static void reset_in_child(void) {
    fork_lock = (pthread_rwlock_t)PTHREAD_RWLOCK_INITIALIZER;
}

static void watch_forks(void) {
    pthread_atfork(wait_to_fork, berth_os_forks_allow, reset_in_child);
}

void berth_os_forks_block(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch_forks);
    pthread_rwlock_rdlock(&fork_lock);
}

void berth_os_forks_allow(void) {
    pthread_rwlock_unlock(&fork_lock);
}

long berth_os_process_id(void) {
    return getpid();
}

size_t berth_os_processor_count(void) {
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) == 0)
        return (size_t)CPU_COUNT(&allowed);
    return (size_t)sysconf(_SC_NPROCESSORS_ONLN); /* more than a cpu_set_t holds */
}

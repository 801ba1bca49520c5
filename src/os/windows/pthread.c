#include "os/windows/posix/pthread.h"

#include "os/windows/win32.h"

#include <errno.h>
#include <stdlib.h>

_Static_assert(sizeof(SRWLOCK) == sizeof(void *), "a lock is a pointer");
_Static_assert(sizeof(CONDITION_VARIABLE) == sizeof(void *), "a condition is a pointer");
_Static_assert(sizeof(INIT_ONCE) == sizeof(void *), "a once is a pointer");

int pthread_mutex_init(pthread_mutex_t *mutex, const void *attributes) {
    InitializeSRWLock((SRWLOCK *)&mutex->lock);
    return attributes ? EINVAL : 0;
}

int pthread_mutex_destroy(pthread_mutex_t *mutex) {
    (void)mutex;
    return 0;
}

int pthread_mutex_lock(pthread_mutex_t *mutex) {
    AcquireSRWLockExclusive((SRWLOCK *)&mutex->lock);
    return 0;
}

int pthread_mutex_trylock(pthread_mutex_t *mutex) {
    return TryAcquireSRWLockExclusive((SRWLOCK *)&mutex->lock) ? 0 : EBUSY;
}

int pthread_mutex_unlock(pthread_mutex_t *mutex) {
    ReleaseSRWLockExclusive((SRWLOCK *)&mutex->lock);
    return 0;
}

int pthread_rwlock_rdlock(pthread_rwlock_t *lock) {
    AcquireSRWLockExclusive((SRWLOCK *)&lock->lock);
    lock->readers++;
    ReleaseSRWLockExclusive((SRWLOCK *)&lock->lock);
    return 0;
}

int pthread_rwlock_wrlock(pthread_rwlock_t *lock) {
    AcquireSRWLockExclusive((SRWLOCK *)&lock->lock);
    while (lock->readers > 0)
        SleepConditionVariableSRW((CONDITION_VARIABLE *)&lock->no_readers, (SRWLOCK *)&lock->lock,
                                  INFINITE, 0);
    lock->writing = true;
    return 0;
}

int pthread_rwlock_unlock(pthread_rwlock_t *lock) {
    /* Nobody changes this while we hold the lock in either way. */
    if (lock->writing) {
        lock->writing = false;
    } else {
        AcquireSRWLockExclusive((SRWLOCK *)&lock->lock);
        if (--lock->readers == 0)
            WakeAllConditionVariable((CONDITION_VARIABLE *)&lock->no_readers);
    }
    ReleaseSRWLockExclusive((SRWLOCK *)&lock->lock);
    return 0;
}

int pthread_once(pthread_once_t *once, void (*body)(void)) {
    BOOL first = FALSE;
    InitOnceBeginInitialize((INIT_ONCE *)&once->once, 0, &first, NULL);
    if (first) {
        body();
        InitOnceComplete((INIT_ONCE *)&once->once, 0, NULL);
    }
    return 0;
}

int pthread_atfork(void (*before)(void), void (*in_parent)(void), void (*in_child)(void)) {
    (void)before, (void)in_parent, (void)in_child;
    return 0;
}

struct berth_os_thread {
    HANDLE handle;
    void *(*body)(void *argument);
    void *value; /* the argument, and then the result */
};

static DWORD WINAPI run_thread(void *thread) {
    pthread_t self = thread;
    self->value = self->body(self->value);
    return 0;
}

int pthread_create(pthread_t *thread, const void *attributes, void *(*body)(void *argument),
                   void *argument) {
    /* As on Linux. The default is the host program's, which may be a small one. */
    enum { STACK_SIZE = 8 << 20 };
    if (attributes)
        return EINVAL;
    pthread_t made = malloc(sizeof *made);
    if (!made)
        return ENOMEM;
    *made = (struct berth_os_thread){.body = body, .value = argument};
    made->handle =
        CreateThread(NULL, STACK_SIZE, run_thread, made, STACK_SIZE_PARAM_IS_A_RESERVATION, NULL);
    if (!made->handle) {
        free(made);
        return EAGAIN;
    }
    *thread = made;
    return 0;
}

int pthread_join(pthread_t thread, void **result) {
    WaitForSingleObject(thread->handle, INFINITE);
    CloseHandle(thread->handle);
    if (result)
        *result = thread->value;
    free(thread);
    return 0;
}

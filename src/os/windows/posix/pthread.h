/* The part of POSIX threads that Berth uses, on Windows's own locks. MinGW's library for it would
 * add an exception handler to the host's process and allocate in a lock, and clang-cl has none. */
#ifndef BERTH_OS_WINDOWS_POSIX_PTHREAD_H
#define BERTH_OS_WINDOWS_POSIX_PTHREAD_H

#include <stdbool.h>
#include <stddef.h>

/* Each pointer is the system's object of that size, so that <windows.h> stays out of here. */
typedef struct {
    void *lock;
} pthread_mutex_t;

/* As with glibc, a writer that waits holds up no reader. Readers here may wait for each other. */
typedef struct {
    void *lock, *no_readers;
    size_t readers;
    bool writing;
} pthread_rwlock_t;

typedef struct {
    void *once;
} pthread_once_t;

typedef struct berth_os_thread *pthread_t;

// clang-format off
#define PTHREAD_MUTEX_INITIALIZER {0}
#define PTHREAD_RWLOCK_INITIALIZER {0}
#define PTHREAD_ONCE_INIT {0}
// clang-format on

int pthread_mutex_init(pthread_mutex_t *mutex, const void *attributes);
int pthread_mutex_destroy(pthread_mutex_t *mutex);
int pthread_mutex_lock(pthread_mutex_t *mutex);
int pthread_mutex_trylock(pthread_mutex_t *mutex);
int pthread_mutex_unlock(pthread_mutex_t *mutex);

int pthread_rwlock_rdlock(pthread_rwlock_t *lock);
int pthread_rwlock_wrlock(pthread_rwlock_t *lock);
int pthread_rwlock_unlock(pthread_rwlock_t *lock);

int pthread_once(pthread_once_t *once, void (*body)(void));
/* Nothing forks here. */
int pthread_atfork(void (*before)(void), void (*in_parent)(void), void (*in_child)(void));

int pthread_create(pthread_t *thread, const void *attributes, void *(*body)(void *argument),
                   void *argument);
int pthread_join(pthread_t thread, void **result);

#endif

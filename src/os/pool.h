/* Threads that are kept, to share out loops. */
#ifndef BERTH_OS_POOL_H
#define BERTH_OS_POOL_H

#include <stddef.h>

typedef struct berth_os_pool berth_os_pool;

/* The caller of a loop counts as one of the threads. NULL where the system refuses. */
berth_os_pool *berth_os_pool_create(size_t threads);
/* Accepts NULL. */
void berth_os_pool_destroy(berth_os_pool *pool);
/* One loop at a time. The threads sleep between loops. */
void berth_os_pool_run(berth_os_pool *pool, void (*body)(void *argument, size_t i), void *argument,
                       size_t count);

#endif

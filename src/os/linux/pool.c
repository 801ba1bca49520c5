#include "os/pool.h"

#include <pthreadpool.h>

berth_os_pool *berth_os_pool_create(size_t threads) {
    return (berth_os_pool *)pthreadpool_create(threads);
}

void berth_os_pool_destroy(berth_os_pool *pool) {
    pthreadpool_destroy((pthreadpool_t)pool);
}

void berth_os_pool_run(berth_os_pool *pool, void (*body)(void *argument, size_t i), void *argument,
                       size_t count) {
    /* Without the flag the pool spins for milliseconds after each run. */
    pthreadpool_parallelize_1d((pthreadpool_t)pool, body, argument, count,
                               PTHREADPOOL_FLAG_YIELD_WORKERS);
}

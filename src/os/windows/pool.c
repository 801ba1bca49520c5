/* On the system's own pool of threads. */
#include "os/pool.h"

#include "os/windows/win32.h"

#include <stdatomic.h>
#include <stdlib.h>

struct berth_os_pool {
    PTP_WORK work;
    size_t threads;
    void (*body)(void *argument, size_t i);
    void *argument;
    size_t count;
    atomic_size_t taken;
};

static void take_items(berth_os_pool *self) {
    for (size_t i = 0; (i = self->taken++) < self->count;)
        self->body(self->argument, i);
}

static void CALLBACK help(PTP_CALLBACK_INSTANCE instance, void *pool, PTP_WORK work) {
    (void)instance, (void)work;
    take_items(pool);
}

berth_os_pool *berth_os_pool_create(size_t threads) {
    berth_os_pool *self = calloc(1, sizeof *self);
    if (!self || !(self->work = CreateThreadpoolWork(help, self, NULL))) {
        free(self);
        return NULL;
    }
    self->threads = threads;
    return self;
}

void berth_os_pool_destroy(berth_os_pool *pool) {
    if (pool)
        CloseThreadpoolWork(pool->work);
    free(pool);
}

void berth_os_pool_run(berth_os_pool *pool, void (*body)(void *argument, size_t i), void *argument,
                       size_t count) {
    pool->body = body;
    pool->argument = argument;
    pool->count = count;
    pool->taken = 0;
    for (size_t i = 1; i < pool->threads && i < count; i++)
        SubmitThreadpoolWork(pool->work);
    take_items(pool);
    /* Helpers that have not begun would find nothing left, and are called off. */
    WaitForThreadpoolWorkCallbacks(pool->work, TRUE);
}

#include "ort/workers.h"

#include "core/object.h"
#include "ort/report.h"
#include "os/pool.h"
#include "os/thread.h"

#include <stdlib.h>

struct berth_ort_workers {
    berth_references references;
    size_t threads;
    long process; /* after a fork the pool has no threads, and must be left alone */

    pthread_mutex_t pool_lock;
    berth_os_pool *pool;
    void (*body)(void *argument, size_t i);
    void *argument;
    /* The pool orders its threads where ThreadSanitizer cannot see it. This does so in view. */
    atomic_uint handovers;

    pthread_mutex_t logger_lock;
    const OrtLogger *logger;
    bool verbose;
};

berth_status berth_ort_workers_create(size_t threads, const OrtLogger *logger,
                                      berth_ort_workers **workers) {
    *workers = malloc(sizeof **workers);
    if (!*workers)
        return BERTH_NO_MEMORY();
    **workers = (berth_ort_workers){
        .references = 1,
        .threads = threads ? threads : berth_os_processor_count(),
        .process = berth_os_process_id(),
        .pool_lock = PTHREAD_MUTEX_INITIALIZER,
        .logger_lock = PTHREAD_MUTEX_INITIALIZER,
        .logger = logger,
        .verbose = berth_ort_logs(logger, ORT_LOGGING_LEVEL_VERBOSE),
    };
    return BERTH_OK;
}

void berth_ort_workers_retain(berth_ort_workers *workers) {
    berth_references_add(&workers->references);
}

void berth_ort_workers_release(berth_ort_workers *workers) {
    if (!berth_references_drop(&workers->references))
        return;
    if (workers->process == berth_os_process_id())
        berth_os_pool_destroy(workers->pool);
    pthread_mutex_destroy(&workers->pool_lock);
    pthread_mutex_destroy(&workers->logger_lock);
    free(workers);
}

void berth_ort_workers_detach(berth_ort_workers *workers) {
    if (!workers)
        return;
    pthread_mutex_lock(&workers->logger_lock);
    workers->logger = NULL;
    pthread_mutex_unlock(&workers->logger_lock);
    berth_ort_workers_release(workers);
}

static void run_item(void *context, size_t i) {
    berth_ort_workers *self = context;
    (void)atomic_load(&self->handovers);
    self->body(self->argument, i);
    atomic_fetch_add(&self->handovers, 1);
}

static void parallel_for(void *pool, void (*body)(void *argument, size_t i), void *argument,
                         size_t count) {
    berth_ort_workers *self = pool;
    self->body = body;
    self->argument = argument;
    atomic_fetch_add(&self->handovers, 1);
    berth_os_pool_run(self->pool, run_item, self, count);
    (void)atomic_load(&self->handovers);
}

static void report_layer(void *listener, const berth_layer_report *layer) {
    berth_ort_workers *self = listener;
    pthread_mutex_lock(&self->logger_lock);
    berth_ort_report_layer(self->logger, layer);
    pthread_mutex_unlock(&self->logger_lock);
}

berth_status berth_ort_workers_run(berth_ort_workers *workers, berth_plan *plan, berth_run run) {
    run.report = workers->verbose || berth_ort_report_has_listener() ? report_layer : NULL;
    run.listener = workers;
    /* A stream that finds the pool taken works alone rather than wait for another stream. */
    if (workers->threads == 1 || workers->process != berth_os_process_id() ||
        pthread_mutex_trylock(&workers->pool_lock) != 0)
        return berth_plan_run(plan, &run);
    /* Started from here, the pool's threads inherit the stream's blocked signals. */
    if (!workers->pool)
        workers->pool = berth_os_pool_create(workers->threads);
    if (workers->pool)
        run.threads = (berth_threads){parallel_for, workers};
    berth_status status = berth_plan_run(plan, &run);
    pthread_mutex_unlock(&workers->pool_lock);
    return status;
}

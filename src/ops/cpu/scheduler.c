/* A whole run is one parallel loop of the host's, inside which the threads go through the jobs
 * together. That saves waking them for every layer.
 *
 * The host doesn't say how many threads it has, and may run our loop bodies one after another. So a
 * thread waits only for tasks that another has begun, never for a thread to arrive. Each job's
 * tasks are split into one queue for each expected thread. A thread takes from the front of its own
 * queue, which keeps it on the same part of the data from layer to layer, and then steals from the
 * back of the others. */
#include "ops/cpu/scheduler.h"

#include "os/cpu.h"
#include "os/wait.h"

#include <stdalign.h>
#include <stdio.h>

enum {
    CACHE_LINE = 64,
    COUNT_BITS = 20,
    JOB_SHIFT = 2 * COUNT_BITS,
    /* A queue holds batches of tasks. Up to this many, each batch is a single task. */
    MOST_BATCHES = 1 << (COUNT_BITS - 1),
    SPINS_BEFORE_YIELDING = 2000,
};

/* One word: the job's number, and how many of its batches are gone from the back and the front. */
typedef struct queue {
    alignas(CACHE_LINE) _Atomic uint64_t state;
} queue;

typedef struct scheduler {
    queue queues[BERTH_MOST_WORKERS];
    alignas(CACHE_LINE) _Atomic int64_t finished_batches; /* of all jobs so far */
    alignas(CACHE_LINE) atomic_size_t arrivals;
    const berth_job_list *list;
    _Atomic berth_status status;
    char error[BERTH_ERROR_CAPACITY];
} scheduler;

/* Returns the batch, or -1. */
static int64_t take_batch(scheduler *shared, size_t owner, bool from_back, uint64_t job,
                          int64_t batches) {
    int64_t queues = (int64_t)shared->list->workers;
    int64_t first = berth_divide_up(batches * (int64_t)owner, queues);
    int64_t end = berth_divide_up(batches * (int64_t)(owner + 1), queues);
    _Atomic uint64_t *word = &shared->queues[owner].state;
    uint64_t seen = atomic_load_explicit(word, memory_order_relaxed);
    while (seen >> JOB_SHIFT <= job) {
        uint64_t state = seen >> JOB_SHIFT == job ? seen : job << JOB_SHIFT;
        uint64_t gone_from_front = state % (1U << COUNT_BITS);
        uint64_t gone_from_back = (state >> COUNT_BITS) % (1U << COUNT_BITS);
        int64_t front = first + (int64_t)gone_from_front;
        int64_t back = end - (int64_t)gone_from_back;
        if (front >= back)
            break;
        if (atomic_compare_exchange_weak_explicit(word, &seen,
                                                  state + (from_back ? 1U << COUNT_BITS : 1),
                                                  memory_order_relaxed, memory_order_relaxed))
            return from_back ? back - 1 : front;
    }
    return -1;
}

static void run_tasks(scheduler *shared, const berth_job *job, berth_worker *worker, int64_t first,
                      int64_t end) {
    for (int64_t task = first; task < berth_min(end, job->tasks); task++) {
        berth_status none = BERTH_OK;
        if (atomic_load_explicit(&shared->status, memory_order_relaxed) != BERTH_OK)
            return;
        const volatile bool *stop = shared->list->stop;
        berth_status status = stop && *stop ? BERTH_FAIL(BERTH_FAILED, "the run was terminated")
                                            : job->run(job, worker, task);
        if (status != BERTH_OK && atomic_compare_exchange_strong(&shared->status, &none, status))
            (void)snprintf(shared->error, sizeof shared->error, "%s node '%s': %s",
                           job->step->node->type, job->step->node->name, berth_last_error());
    }
}

static void await_batches(scheduler *shared, int64_t count) {
    for (int spins = 0;
         atomic_load_explicit(&shared->finished_batches, memory_order_acquire) < count;)
        if (spins < SPINS_BEFORE_YIELDING) {
            spins++;
            berth_os_pause();
        } else {
            berth_os_yield();
        }
}

static void note_end(const berth_job_list *list, size_t job) {
    if (list->end_times)
        list->end_times[job] = berth_os_now_ns();
}

static void work(void *argument, size_t unused) {
    (void)unused;
    scheduler *shared = argument;
    const berth_job_list *list = shared->list;
    if (atomic_load_explicit(&shared->finished_batches, memory_order_relaxed) == INT64_MAX)
        return;
    size_t self = atomic_fetch_add_explicit(&shared->arrivals, 1, memory_order_relaxed);
    berth_worker worker = list->worker;
    worker.scratch += self * list->scratch_stride;

    int64_t earlier_batches = 0;
    for (size_t index = 0; index < list->job_count; index++) {
        const berth_job *job = &list->jobs[index];
        int64_t batch_size = berth_divide_up(job->tasks, MOST_BATCHES);
        int64_t batches = berth_divide_up(job->tasks, batch_size);
        await_batches(shared, earlier_batches);
        earlier_batches += batches;
        worker.held = BERTH_UNKNOWN;
        int64_t done = 0;
        /* A lone task stays with the first thread, whose cache is likely to hold its input. */
        for (size_t i = 0; i < list->workers && (batches > 1 || self == 0); i++) {
            size_t owner = (self + i) % list->workers;
            for (int64_t batch = 0;
                 (batch = take_batch(shared, owner, owner != self, index, batches)) >= 0; done++)
                run_tasks(shared, job, &worker, batch * batch_size, (batch + 1) * batch_size);
        }
        if (done == 0 ||
            atomic_fetch_add_explicit(&shared->finished_batches, done, memory_order_release) +
                    done <
                earlier_batches)
            continue;
        note_end(list, index);
        if (index + 1 == list->job_count)
            atomic_store_explicit(&shared->finished_batches, INT64_MAX, memory_order_release);
    }
}

berth_status berth_scheduler_run(berth_job_list *list) {
    scheduler shared;
    shared.list = list;
    atomic_init(&shared.finished_batches, 0);
    atomic_init(&shared.arrivals, 0);
    atomic_init(&shared.status, BERTH_OK);
    if (list->threads.parallel_for && list->most_workers > 1) {
        for (size_t i = 0; i < list->workers; i++)
            atomic_init(&shared.queues[i].state, 0);
        list->threads.parallel_for(list->threads.pool, work, &shared, list->most_workers);
        list->workers = atomic_load(&shared.arrivals);
    } else {
        for (size_t i = 0; i < list->job_count; i++) {
            list->worker.held = BERTH_UNKNOWN;
            run_tasks(&shared, &list->jobs[i], &list->worker, 0, list->jobs[i].tasks);
            note_end(list, i);
        }
    }
    berth_status status = atomic_load(&shared.status);
    return status == BERTH_OK ? BERTH_OK : BERTH_FAIL(status, "%s", shared.error);
}

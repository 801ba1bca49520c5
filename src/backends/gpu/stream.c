/* A stream on a GPU: the driver's queue, behind a stream of the CPU.
 *
 * What the host must do, such as waiting for one of Berth's semaphores, goes on the CPU's stream,
 * and later work for the GPU queues up behind it there. So such a wait is never pending on the GPU,
 * where it would block frees and loads all over the process; it can time out; and work after a
 * failure is skipped. While the CPU's stream is idle, work goes straight to the driver.
 *
 * Once the driver's queue is lent out, others add to it at any time, so ours can't be held back.
 * The queue then waits at a gate, which the CPU's stream opens. */
#include "core/stream.h"

#include "backends/cpu/backend.h"
#include "backends/gpu/backend.h"
#include "os/wait.h"

#include <stdlib.h>

typedef struct gpu_stream {
    berth_stream base;
    berth_stream *host;
    berth_gpu_queue *queue;
    atomic_bool closing;

    pthread_mutex_t order; /* held while adding to either */
    bool lent;
    /* It works a driver's binary semaphore, whose signal must reach the driver before the other
     * side may wait. Ours do likewise, so nothing can be stuck behind them for good. */
    atomic_bool eager;
    uint32_t gates;
} gpu_stream;

typedef struct host_step {
    gpu_stream *stream;
    berth_gpu_submission *submission;
    uint64_t number;
} host_step;

static berth_status queue_step(berth_stream_function *function, host_step step) {
    return berth_cpu_stream_submit(step.stream->host, function, &step, sizeof step);
}

static berth_status run_launch(void *payload, berth_status so_far) {
    const host_step *step = payload;
    return berth_gpu_queue_launch(step->stream->queue, step->submission, so_far);
}

/* With the lock held. Behind a pending wait the driver may block, so the caller's thread, which may
 * be the one to end that wait, stays out of it. */
static berth_status add_work(gpu_stream *self, const berth_gpu_work *work, void *payload,
                             size_t size) {
    host_step step = {.stream = self};
    BERTH_TRY(berth_gpu_submission_create(self->queue, work, payload, size, &step.submission));
    bool may_block = !self->eager && self->queue->gpu->pending_waits > 0;
    if (self->lent || (!may_block && berth_cpu_stream_drain(self->host, 0) == BERTH_OK)) {
        (void)run_launch(&step, berth_cpu_stream_status(self->host, false));
        return BERTH_OK;
    }
    berth_status status = queue_step(run_launch, step);
    return status == BERTH_OK ? status : run_launch(&step, status);
}

static berth_status run_at_once(berth_gpu *gpu, const berth_gpu_work *work, void *payload,
                                size_t size) {
    berth_status status = gpu->own_queue ? BERTH_OK : berth_gpu_queue_create(gpu, &gpu->own_queue);
    if (status != BERTH_OK) {
        if (work->retire)
            work->retire(payload);
        return status;
    }
    berth_gpu_queue *queue = gpu->own_queue;
    berth_gpu_submission *submission = NULL;
    BERTH_TRY(berth_gpu_submission_create(queue, work, payload, size, &submission));
    (void)berth_gpu_queue_launch(queue, submission, BERTH_OK);
    (void)berth_gpu_queue_wait(queue, UINT64_MAX, (berth_wait_limit){UINT64_MAX, NULL});
    berth_memory_release(queue->scratch);
    queue->scratch = NULL;
    return berth_gpu_queue_status(queue, true);
}

berth_status berth_gpu_submit(berth_gpu *gpu, berth_stream *stream, const berth_gpu_work *work,
                              void *payload, size_t size) {
    gpu_stream *self = (gpu_stream *)stream;
    pthread_mutex_t *lock = self ? &self->order : &gpu->service_lock;
    pthread_mutex_lock(lock);
    berth_status status =
        self ? add_work(self, work, payload, size) : run_at_once(gpu, work, payload, size);
    pthread_mutex_unlock(lock);
    return status;
}

berth_status berth_gpu_issue_nothing(berth_gpu_queue *queue, void *payload) {
    (void)queue;
    (void)payload;
    return BERTH_OK;
}

/* With the lock held. Gives the count of launches that covers all that is queued, others' too. */
static berth_status mark(gpu_stream *self, uint64_t *count) {
    static const berth_gpu_work marker = {.issue = berth_gpu_issue_nothing};
    *count = UINT64_MAX;
    if (!self->lent)
        return BERTH_OK;
    BERTH_TRY(add_work(self, &marker, count, 0));
    *count = self->queue->launched;
    return BERTH_OK;
}

static berth_status run_wait_for_gpu(void *payload, berth_status so_far) {
    const host_step *step = payload;
    gpu_stream *self = step->stream;
    /* Also after a failure: whoever learns of it may reuse the memory. */
    if (berth_gpu_queue_wait(self->queue, step->number,
                             (berth_wait_limit){UINT64_MAX, &self->closing}) != BERTH_OK)
        return BERTH_FAIL(BERTH_FAILED, "the stream was released while it waited");
    return so_far == BERTH_OK ? berth_gpu_queue_status(self->queue, false) : so_far;
}

static berth_status run_open_gate(void *payload, berth_status so_far) {
    const host_step *step = payload;
    atomic_store(&step->stream->queue->words->gate, (uint32_t)step->number);
    return so_far;
}

static berth_status issue_gate(berth_gpu_queue *queue, void *number) {
    return BERTH_GPU_CALL(queue->gpu, word_wait, queue->native, &queue->words->gate,
                          *(uint32_t *)number, 0);
}

/* These two go around adding a command to the CPU's stream, and the second must always follow. */

static berth_status begin_host_command(gpu_stream *self) {
    host_step step = {.stream = self};
    pthread_mutex_lock(&self->order);
    BERTH_TRY(mark(self, &step.number));
    return queue_step(run_wait_for_gpu, step);
}

static berth_status end_host_command(gpu_stream *self, berth_status status, bool holds_up_gpu) {
    static const berth_gpu_work gate = {.issue = issue_gate, .waits = true};
    if (status == BERTH_OK && self->lent && holds_up_gpu) {
        berth_status gated = queue_step(run_open_gate, (host_step){self, NULL, ++self->gates});
        if (gated == BERTH_OK)
            gated = add_work(self, &gate, &self->gates, sizeof self->gates);
        berth_gpu_queue_note(self->queue, gated);
    }
    pthread_mutex_unlock(&self->order);
    return status;
}

berth_status berth_gpu_stream_submit(berth_stream *stream, berth_stream_function *function,
                                     const void *payload, size_t size) {
    gpu_stream *self = (gpu_stream *)stream;
    berth_status status = begin_host_command(self);
    if (status == BERTH_OK)
        status = berth_cpu_stream_submit(self->host, function, payload, size);
    return end_host_command(self, status, true);
}

/* Only a GPU's driver ties a semaphore to one device. */
static bool is_drivers(const berth_semaphore_point *point) {
    return point->semaphore->device != NULL;
}

/* Neighbours that the host works stay one command, so that a failed wait gives back all it took. */
static berth_status queue_points(gpu_stream *self, const berth_semaphore_point *points,
                                 size_t count, bool wait, uint64_t timeout_ns) {
    for (size_t first = 0, end = 1; first < count; first = end++) {
        if (is_drivers(&points[first])) {
            if (points[first].semaphore->kind == BERTH_BINARY)
                self->eager = true;
            BERTH_TRY(berth_gpu_semaphore_queue(&self->base, points[first], wait));
            continue;
        }
        while (end < count && !is_drivers(&points[end]))
            end++;
        berth_status status = begin_host_command(self);
        if (status == BERTH_OK)
            status =
                wait ? berth_cpu_stream_wait(self->host, points + first, end - first, timeout_ns)
                     : berth_cpu_stream_signal(self->host, points + first, end - first);
        BERTH_TRY(end_host_command(self, status, wait));
    }
    return BERTH_OK;
}

berth_status berth_gpu_stream_wait(berth_stream *stream, const berth_semaphore_point *points,
                                   size_t count, uint64_t timeout_ns) {
    for (size_t i = 0; i < count && timeout_ns != BERTH_FOREVER; i++)
        if (is_drivers(&points[i]))
            return BERTH_FAIL(BERTH_UNSUPPORTED,
                              "semaphore %zu is a GPU driver's, whose waits have no timeout: pass "
                              "BERTH_FOREVER here, and a timeout to berth_stream_synchronize",
                              i);
    return queue_points((gpu_stream *)stream, points, count, true, timeout_ns);
}

berth_status berth_gpu_stream_signal(berth_stream *stream, const berth_semaphore_point *points,
                                     size_t count) {
    return queue_points((gpu_stream *)stream, points, count, false, 0);
}

berth_status berth_gpu_stream_drain(berth_stream *stream, uint64_t timeout_ns) {
    gpu_stream *self = (gpu_stream *)stream;
    berth_wait_limit limit = {berth_os_deadline(timeout_ns), NULL};
    uint64_t count = 0;
    pthread_mutex_lock(&self->order);
    berth_status status = mark(self, &count);
    pthread_mutex_unlock(&self->order);
    BERTH_TRY(status);
    BERTH_TRY(berth_cpu_stream_drain(self->host, timeout_ns));
    /* Not what other threads go on adding. */
    if (count == UINT64_MAX)
        count = self->queue->launched;
    if (berth_gpu_queue_wait(self->queue, count, limit) != BERTH_OK)
        return BERTH_FAIL(BERTH_TIMEOUT, "timed out waiting for the stream");
    return BERTH_OK;
}

berth_status berth_gpu_stream_status(berth_stream *stream, bool clear) {
    gpu_stream *self = (gpu_stream *)stream;
    /* Commands that another thread has queued since must still learn of the failure. */
    clear = clear && berth_cpu_stream_drain(self->host, 0) == BERTH_OK;
    berth_status of_gpu = berth_gpu_queue_status(self->queue, clear);
    berth_status of_host = berth_cpu_stream_status(self->host, clear);
    return of_host == BERTH_OK ? of_gpu : of_host;
}

berth_status berth_gpu_stream_issue(berth_stream *stream, const berth_device_work *work,
                                    void *payload, size_t size) {
    return berth_gpu_submit(berth_gpu_of(stream->device), stream, work, payload, size);
}

static void flush_frees(void *gpu) {
    berth_gpu_flush_frees(*(berth_gpu **)gpu);
}

/* On a stream whose handle the caller has, the mark stands for whatever waits are ahead of it. On
 * any other it is issued only once the wait is over, so the deferred frees can follow it. */
void berth_gpu_stream_mark_external_wait(berth_stream *stream) {
    static const berth_gpu_work as_wait = {berth_gpu_issue_nothing, NULL, true};
    static const berth_gpu_work after_wait = {berth_gpu_issue_nothing, flush_frees, false};
    berth_gpu *gpu = berth_gpu_of(stream->device);
    (void)berth_gpu_submit(gpu, stream, ((gpu_stream *)stream)->lent ? &as_wait : &after_wait, &gpu,
                           sizeof(berth_gpu *));
}

bool berth_gpu_stream_trim(berth_stream *stream, uint64_t before_ns) {
    return berth_gpu_queue_trim(((gpu_stream *)stream)->queue, before_ns);
}

berth_status berth_gpu_stream_lend(berth_stream *stream, void **native) {
    gpu_stream *self = (gpu_stream *)stream;
    if (!self->queue->gpu->driver->word_wait)
        return BERTH_FAIL(BERTH_UNSUPPORTED, "a stream of %s cannot wait for the host",
                          stream->device->name);
    pthread_mutex_lock(&self->order);
    self->lent = self->lent || berth_cpu_stream_drain(self->host, 0) == BERTH_OK;
    *native = self->lent ? self->queue->native : NULL;
    pthread_mutex_unlock(&self->order);
    return *native ? BERTH_OK
                   : BERTH_FAIL(BERTH_INVALID_ARGUMENT, "the stream is busy: synchronise it first");
}

void berth_gpu_stream_destroy(berth_stream *stream) {
    gpu_stream *self = (gpu_stream *)stream;
    atomic_store(&self->closing, true);
    if (self->host)
        berth_cpu_stream_destroy(self->host);
    if (self->queue) {
        (void)run_wait_for_gpu(&(host_step){self, NULL, UINT64_MAX}, BERTH_FAILED);
        berth_gpu_queue_destroy(self->queue);
    }
    berth_gpu_of(stream->device)->held_objects--;
    pthread_mutex_destroy(&self->order);
    free(self);
}

berth_status berth_gpu_stream_create(berth_device *device, berth_stream **stream) {
    berth_gpu *gpu = berth_gpu_of(device);
    BERTH_TRY(berth_gpu_load_ahead(gpu, &berth_gpu_image_code));
    gpu_stream *self = malloc(sizeof *self);
    if (!self)
        return BERTH_NO_MEMORY();
    *self = (gpu_stream){.base.device = device, .order = PTHREAD_MUTEX_INITIALIZER};
    gpu->held_objects++;
    berth_status status = berth_gpu_queue_create(gpu, &self->queue);
    if (status == BERTH_OK)
        status = berth_cpu_stream_create(device, &self->host);
    if (status == BERTH_OK)
        *stream = &self->base;
    else
        berth_gpu_stream_destroy(&self->base);
    return status;
}

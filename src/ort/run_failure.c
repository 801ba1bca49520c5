#include "ort/run_failure.h"

#include "core/semaphore.h"

#include <stdio.h>
#include <string.h>

static const char failed_in_ort[] = "the run failed in ONNX Runtime; Run returned the cause";

static void confirm(berth_ort_stream *stream) {
    const void *this_thread = berth_ort_this_thread();
    atomic_compare_exchange_strong(&stream->unconfirmed_on, &this_thread, NULL);
}

void berth_ort_failure_start_run(berth_ort_run *run, berth_ort_stream *given) {
    berth_ort_thread *thread = berth_ort_this_thread();
    run->reached_elsewhere_before = run->ep->regions_reached_elsewhere;
    thread->ended_factory = NULL;
    if (!given)
        return;
    (void)berth_ort_failure_note(given, NULL);
    given->unconfirmed_on = thread;
}

void berth_ort_failure_count_region(berth_ort_ep *ep, berth_ort_run *run) {
    if (run)
        run->regions_reached++;
    else
        ep->regions_reached_elsewhere++;
}

/* Under ORT_PARALLEL, other runs' regions may be counted too: that can hide a failure, but never
 * invent one. */
static bool has_missed_a_region(const berth_ort_run *run) {
    size_t elsewhere = run->ep->regions_reached_elsewhere - run->reached_elsewhere_before;
    return run->regions_reached + elsewhere < run->ep->region_count;
}

void berth_ort_failure_end_run(const berth_ort_run *run, berth_ort_stream *given,
                               bool synchronous) {
    berth_ort_thread *thread = berth_ort_this_thread();
    thread->ended_factory = given && synchronous ? run->factory : NULL;
    thread->ended_stream = run->given_stream;
    if (!given)
        return;
    if (!synchronous)
        confirm(given);
    if (!has_missed_a_region(run))
        return;
    pthread_mutex_lock(&given->lock);
    if (!given->run_failure[0])
        memcpy(given->run_failure, failed_in_ort, sizeof failed_in_ort);
    pthread_mutex_unlock(&given->lock);
}

void berth_ort_failure_confirm_success(berth_ort_factory *factory) {
    const berth_ort_thread *thread = berth_ort_this_thread();
    berth_ort_stream *given = thread->ended_factory == factory
                                  ? berth_ort_stream_find(factory, thread->ended_stream)
                                  : NULL;
    if (given)
        confirm(given);
}

OrtStatus *berth_ort_failure_note(berth_ort_stream *stream, OrtStatus *status) {
    /* Signals are queued on the caller's streams alone. */
    if (stream && !stream->made_by_caller)
        stream = status ? berth_ort_stream_of_run(stream->factory) : NULL;
    if (!stream)
        return status;
    pthread_mutex_lock(&stream->lock);
    stream->run_failure[0] = '\0';
    if (status)
        (void)snprintf(stream->run_failure, sizeof stream->run_failure, "the run failed: %s",
                       berth_ort->GetErrorMessage(status));
    pthread_mutex_unlock(&stream->lock);
    return status;
}

typedef struct failure_notice {
    berth_semaphore_point point;
    char reason[BERTH_ERROR_CAPACITY];
} failure_notice;

static berth_status deliver_failure(void *payload, berth_status so_far) {
    const failure_notice *notice = payload;
    berth_semaphore_fail_points(&notice->point, 1, notice->reason);
    berth_semaphore_release(notice->point.semaphore);
    return so_far;
}

berth_status berth_ort_signal_or_fail(berth_ort_stream *stream, berth_semaphore_point point) {
    failure_notice notice = {.point = point};
    pthread_mutex_lock(&stream->lock);
    stream->waiting_for = NULL;
    memcpy(notice.reason, stream->run_failure, sizeof notice.reason);
    pthread_mutex_unlock(&stream->lock);
    /* Another thread's run may simply not be over yet. */
    if (!notice.reason[0] && stream->unconfirmed_on == berth_ort_this_thread())
        memcpy(notice.reason, failed_in_ort, sizeof failed_in_ort);
    if (!notice.reason[0])
        return berth_stream_signal(stream->queue, &point, 1);
    berth_semaphore_retain(point.semaphore);
    berth_status status =
        berth_stream_submit(stream->queue, deliver_failure, &notice, sizeof notice);
    return status == BERTH_OK ? status : deliver_failure(&notice, status);
}

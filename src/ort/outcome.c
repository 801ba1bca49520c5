#include "ort/outcome.h"

#include "core/semaphore.h"

#include <stdio.h>
#include <string.h>

static const char failed_in_ort[] = "the run failed in ONNX Runtime; Run returned the cause";

/* This thread's latest run. Its address stands for the thread. */
static _Thread_local struct {
    const berth_ort_ep *ep; /* until the run ends */
    size_t reached, reached_elsewhere_before;
    const berth_ort_factory *factory; /* from then until it is confirmed */
    uint64_t stream_id;
} run;

static void confirm(berth_ort_stream *stream) {
    const void *this_thread = &run;
    atomic_compare_exchange_strong(&stream->unconfirmed_on, &this_thread, NULL);
}

void berth_ort_outcome_begin(berth_ort_ep *ep, berth_ort_stream *given) {
    run.ep = ep;
    run.reached = 0;
    run.reached_elsewhere_before = ep->regions_reached_elsewhere;
    run.factory = NULL;
    if (!given)
        return;
    (void)berth_ort_outcome_note(given, NULL);
    given->unconfirmed_on = &run;
}

void berth_ort_outcome_reach(berth_ort_ep *ep) {
    if (run.ep == ep)
        run.reached++;
    else
        ep->regions_reached_elsewhere++;
}

/* Under ORT_PARALLEL, other runs' regions may be counted too: that can hide a failure, but never
 * invent one. A run that another was nested in has lost its count. */
static bool has_missed_a_region(const berth_ort_ep *ep) {
    return run.ep == ep &&
           run.reached + (ep->regions_reached_elsewhere - run.reached_elsewhere_before) <
               ep->region_count;
}

void berth_ort_outcome_end(berth_ort_ep *ep, berth_ort_stream *given, bool synchronous) {
    bool failed = has_missed_a_region(ep);
    run.ep = NULL;
    if (!given)
        return;
    run.factory = synchronous ? ep->factory : NULL;
    run.stream_id = given->id;
    if (!synchronous)
        confirm(given);
    if (!failed)
        return;
    pthread_mutex_lock(&given->lock);
    if (!given->run_failure[0])
        memcpy(given->run_failure, failed_in_ort, sizeof failed_in_ort);
    pthread_mutex_unlock(&given->lock);
}

void berth_ort_outcome_confirm(berth_ort_factory *factory) {
    berth_ort_stream *given =
        run.factory == factory ? berth_ort_stream_find(factory, run.stream_id) : NULL;
    if (given)
        confirm(given);
}

OrtStatus *berth_ort_outcome_note(berth_ort_stream *stream, OrtStatus *status) {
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

berth_status berth_ort_outcome_signal(berth_ort_stream *stream, berth_semaphore_point point) {
    failure_notice notice = {.point = point};
    pthread_mutex_lock(&stream->lock);
    stream->waiting_for = NULL;
    memcpy(notice.reason, stream->run_failure, sizeof notice.reason);
    pthread_mutex_unlock(&stream->lock);
    /* Another thread's run may simply not be over yet. */
    if (!notice.reason[0] && stream->unconfirmed_on == &run)
        memcpy(notice.reason, failed_in_ort, sizeof failed_in_ort);
    if (!notice.reason[0])
        return berth_stream_signal(stream->queue, &point, 1);
    berth_semaphore_retain(point.semaphore);
    berth_status status =
        berth_stream_submit(stream->queue, deliver_failure, &notice, sizeof notice);
    return status == BERTH_OK ? status : deliver_failure(&notice, status);
}

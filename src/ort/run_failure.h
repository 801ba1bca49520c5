/* Whether a run failed. A signal after a run that failed would announce a result that is not there,
 * so it fails its semaphore instead.
 *
 * ONNX Runtime tells a provider that a run has ended, but not whether one of its own nodes failed.
 * Two things show success: every region of ours was reached, and, in a run that synchronises, a
 * stream's OnSessionRunEnd was called. */
#ifndef BERTH_ORT_RUN_FAILURE_H
#define BERTH_ORT_RUN_FAILURE_H

#include "ort/run.h"

/* Call these with the stream that the run was given, or NULL. */
void berth_ort_failure_start_run(berth_ort_run *run, berth_ort_stream *given);
void berth_ort_failure_end_run(const berth_ort_run *run, berth_ort_stream *given, bool synchronous);
/* From OnSessionRunEnd, once the stream's work has succeeded. */
void berth_ort_failure_confirm_success(berth_ort_factory *factory);

/* A region's work has been queued. `run` is NULL on a thread of ONNX Runtime's own. */
void berth_ort_failure_count_region(berth_ort_ep *ep, berth_ort_run *run);
/* Notes how a step of a run ended, and returns its status. The stream may be NULL. */
OrtStatus *berth_ort_failure_note(berth_ort_stream *stream, OrtStatus *status);

/* Queues the signal or, if the stream's latest run failed, the failure of its semaphore. */
berth_status berth_ort_signal_or_fail(berth_ort_stream *stream, berth_semaphore_point point);

#endif

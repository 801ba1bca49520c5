/* How a run ended. A signal after a run that failed would announce a result that is not there, so
 * it fails its semaphore instead.
 *
 * ONNX Runtime tells a provider that a run has ended, but not whether one of its own nodes failed.
 * Two things show success: every region of ours was reached, and, in a run that synchronises, a
 * stream's OnSessionRunEnd was called. */
#ifndef BERTH_ORT_OUTCOME_H
#define BERTH_ORT_OUTCOME_H

#include "ort/ep.h"
#include "ort/stream.h"

/* Call these on the run's thread, with the stream that it was given or NULL. */
void berth_ort_outcome_begin(berth_ort_ep *ep, berth_ort_stream *given);
void berth_ort_outcome_end(berth_ort_ep *ep, berth_ort_stream *given, bool synchronous);
/* From OnSessionRunEnd, once the stream's work has succeeded. */
void berth_ort_outcome_confirm(berth_ort_factory *factory);

/* A region's work has been queued. On any thread. */
void berth_ort_outcome_reach(berth_ort_ep *ep);
/* Notes how a step of a run ended, and returns its status. The stream may be NULL. */
OrtStatus *berth_ort_outcome_note(berth_ort_stream *stream, OrtStatus *status);

berth_status berth_ort_outcome_signal(berth_ort_stream *stream, berth_semaphore_point point);

#endif

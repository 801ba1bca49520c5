/* What a session's queued work runs with. ONNX Runtime's threads and its run's logger are ours to
 * use only while Run lasts, and queued work can outlast even the session. */
#ifndef BERTH_ORT_WORKERS_H
#define BERTH_ORT_WORKERS_H

#include "ops/program.h"
#include "ort/api.h"

typedef struct berth_ort_workers berth_ort_workers;

/* `threads` counts the stream's own; 0 is one for each processor. */
berth_status berth_ort_workers_create(size_t threads, const OrtLogger *logger,
                                      berth_ort_workers **workers);
void berth_ort_workers_retain(berth_ort_workers *workers);
void berth_ort_workers_release(berth_ort_workers *workers);
/* The session's release, after which its logger is not used. Accepts NULL. */
void berth_ort_workers_detach(berth_ort_workers *workers);

/* Fills in the run's threads and report. Call it on the stream's thread. */
berth_status berth_ort_workers_run(berth_ort_workers *workers, berth_plan *plan, berth_run run);

#endif

/* When a session gives back the scratch memory and the spare tensors that it keeps between runs:
 * - at the end of a run, if that asks for shrinkage or ONNX Runtime's arena is off;
 * - when many runs in a row have needed far less;
 * - when no run has needed it for some seconds. */
#ifndef BERTH_ORT_TRIM_H
#define BERTH_ORT_TRIM_H

#include "ort/api.h"

#include <pthread.h>
#include <stdatomic.h>

struct berth_ort_ep;

/* Starts zeroed. */
typedef struct berth_ort_trimmer {
    atomic_bool arena_known, arena_off;
    atomic_uint runs, doublings;
    _Atomic uint64_t counted_since_ns;

    pthread_t timer;
    atomic_long timer_process; /* in which it has been started */
    bool timer_runs;
    _Atomic uint32_t closing;
} berth_ort_trimmer;

/* Only a kernel can see whether the arena is off. */
OrtStatus *berth_ort_trim_note_arena(struct berth_ort_ep *ep, const OrtKernelContext *context);
void berth_ort_trim_before_run(struct berth_ort_ep *ep);
void berth_ort_trim_after_run(struct berth_ort_ep *ep, const OrtRunOptions *options);
void berth_ort_trim_close(struct berth_ort_ep *ep);

#endif

/* The run config entry "berth.bridge", with which a caller who cannot give Run a stream has it
 * queued between two points of a timeline: see BERTH_ORT_RUN_BRIDGE. Each ID has a stream of its
 * own. ONNX Runtime does not know of it, and hands us the session's stream, which we then replace:
 * see berth_ort_stream_in_effect. */
#ifndef BERTH_ORT_BRIDGE_H
#define BERTH_ORT_BRIDGE_H

#include "ort/run.h"

/* Queues the entry's wait, and sets `stream` to the one that it is on. With a NULL entry or after a
 * failure, `stream` is left as it is. */
OrtStatus *berth_ort_bridge_begin(const berth_ort_run *run, const char *entry,
                                  berth_ort_stream **stream);
/* Queues the signal, and tells the caller so. */
berth_status berth_ort_bridge_end(const berth_ort_run *run);
/* In place of that, for a run that was never ended. */
void berth_ort_bridge_release(const berth_ort_run *run);
/* `session` only tells one from another. */
void berth_ort_bridges_close(const void *session);

#endif

/* Threads that each work on a frame of their own, and pass the frames on in the order they came. */
#ifndef BERTH_GST_WORKERS_H
#define BERTH_GST_WORKERS_H

#include "base/status.h"

#include <gst/gst.h>

enum { BERTH_GST_MAX_WORKERS = 64 };

typedef struct berth_gst_workers berth_gst_workers;

/* For each frame, one thread calls `work` and later `finish`. One `finish` runs at a time, and
 * takes the buffer and what `work` returned. A frame is not `wanted` once the stream has stopped.
 */
typedef struct berth_gst_steps {
    GstStructure *(*work)(gpointer owner, guint worker, GstBuffer *buffer);
    GstFlowReturn (*finish)(gpointer owner, GstBuffer *buffer, GstStructure *result,
                            gboolean wanted);
    gpointer owner;
} berth_gst_steps;

/* The rest are for the streaming thread. Free them after a failure too. */
berth_status berth_gst_workers_new(guint count, berth_gst_steps steps, berth_gst_workers **workers);
void berth_gst_workers_free(berth_gst_workers *workers);

/* Takes the buffer once a worker is idle. Returns how earlier frames fared. */
GstFlowReturn berth_gst_workers_submit(berth_gst_workers *workers, GstBuffer *buffer);
/* Waits for all frames to be passed on. Returns what no submit has returned yet. */
GstFlowReturn berth_gst_workers_drain(berth_gst_workers *workers);
/* After a drain: forgets why the stream stopped. */
void berth_gst_workers_resume(berth_gst_workers *workers);

#endif

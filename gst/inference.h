/* A model, and running it on one frame. */
#ifndef BERTH_GST_INFERENCE_H
#define BERTH_GST_INFERENCE_H

#include "tensor_meta.h"

#include <gst/video/video.h>

GST_DEBUG_CATEGORY_EXTERN(berth_gst_debug);
#define GST_CAT_DEFAULT berth_gst_debug

typedef struct berth_gst_session {
    berth_host_runtime runtime;
    berth_host_model model;
    berth_gst_tensor_ids ids;
    OrtRunOptions *run_options;
} berth_gst_session;

typedef struct berth_gst_model_settings {
    const gchar *path, *device, *precision;
    const GstStructure *options, *session_config;
    guint threads, workers;
} berth_gst_model_settings;

/* What one thread needs to run the model, kept from frame to frame. It starts as zeros. */
typedef struct berth_gst_bindings {
    berth_memory *memory;
    berth_tensor_info input;
    OrtValue **values; /* the input's, and then the outputs' */
} berth_gst_bindings;

/* Both steps, in this order. Close it after a failure too. */
berth_status berth_gst_session_start(berth_gst_session *session);
berth_status berth_gst_session_load(berth_gst_session *session,
                                    const berth_gst_model_settings *settings);
void berth_gst_session_close(berth_gst_session *session);

/* From any thread. While it is set, runs end early with an error. */
void berth_gst_session_interrupt(const berth_gst_session *session, bool interrupted);

/* Gives a new result, without its times. Each thread brings bindings of its own. */
berth_status berth_gst_infer(const berth_gst_session *session, berth_gst_bindings *bindings,
                             const GstVideoInfo *video, GstBuffer *buffer, berth_frame_desc desc,
                             GstStructure **result);
void berth_gst_bindings_clear(berth_gst_bindings *bindings);

#endif

/* Making the results that berth/gst.h reads. */
#ifndef BERTH_GST_RESULT_H
#define BERTH_GST_RESULT_H

#include "host/model.h"

#include <gst/gst.h>

void berth_gst_meta_register(void);

GstStructure *berth_gst_result_new(berth_rectangle frame, const berth_frame_desc *desc,
                                   berth_rectangle picture);
/* Each value that it takes becomes NULL. `input` is memory that will be written again. */
berth_status berth_gst_result_take_outputs(GstStructure *result, const berth_host_model *model,
                                           const berth_tensor_info *input, OrtValue **values);
void berth_gst_result_set_times(GstStructure *result, const GstSegment *segment, GstBuffer *buffer);

/* Takes the result. It replaces one that an element of this name attached before. */
void berth_gst_result_attach(GstStructure *result, GstElement *element, GstBuffer *buffer);
/* A copy, with each float32 output's largest value beside it, for those who read it as text. */
GstMessage *berth_gst_result_message(const GstStructure *result, const berth_host_model *model,
                                     GstElement *element);

#endif

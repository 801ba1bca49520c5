/* From a GStreamer buffer, where it lies, to a model's input. */
#ifndef BERTH_GST_FRAME_H
#define BERTH_GST_FRAME_H

#include <berth/frame.h>
#include <gst/video/video.h>

/* Those of frame.c's table, for caps. */
#define BERTH_GST_FORMATS                                                                      \
    "{ NV12, NV21, P010_10LE, I420, I420_10LE, YV12, Y42B, Y444, YUY2, UYVY, RGB, BGR, RGBA, " \
    "BGRA, RGBx, BGRx, GRAY8 }"

/* Refuses colours that would come out wrong. */
berth_status berth_gst_frame_read_caps(const GstCaps *caps, GstVideoInfo *video);

/* The part of the buffer that is meant to be seen. */
berth_rectangle berth_gst_frame_visible(const GstVideoInfo *video, GstBuffer *buffer);

/* desc->crop counts from the corner of the visible part, and the caps give the colours. */
berth_status berth_gst_frame_convert(const GstVideoInfo *video, GstBuffer *buffer,
                                     const berth_frame_desc *desc, berth_memory *tensor);

#endif

/* Reading what the GStreamer element berthinfer found. Nothing of Berth's need be linked.
 *
 * A result is a GstStructure. The element attaches one to each buffer, and posts the same as an
 * element message if post-messages is set. docs/gstreamer.md lists its fields. */
#ifndef BERTH_GST_H
#define BERTH_GST_H

#include <gst/gst.h>

/* A GstCustomMeta. Its structure holds each berthinfer's result under that element's name. */
#define BERTH_GST_META_NAME "GstBerthMeta"
#define BERTH_GST_RESULT_NAME "berth"

enum { BERTH_GST_MAX_RANK = 8 };

typedef struct berth_gst_tensor {
    const char *type; /* NumPy's name, such as "float32" */
    guint rank;
    gint64 dims[BERTH_GST_MAX_RANK];
    /* Dense, and never written again. Map it to read, and add a reference to keep it. */
    GstBuffer *data;
} berth_gst_tensor;

/* That of the element of that name, or NULL. Valid while the buffer is held. */
static inline const GstStructure *berth_gst_buffer_result(GstBuffer *buffer, const char *element) {
    GstCustomMeta *meta = gst_buffer_get_custom_meta(buffer, BERTH_GST_META_NAME);
    const GValue *value =
        meta ? gst_structure_get_value(gst_custom_meta_get_structure(meta), element) : NULL;
    return value ? gst_value_get_structure(value) : NULL;
}

/* NULL for any other message. Valid while the message is held. */
static inline const GstStructure *berth_gst_message_result(GstMessage *message) {
    gboolean ours = GST_MESSAGE_TYPE(message) == GST_MESSAGE_ELEMENT &&
                    gst_message_has_name(message, BERTH_GST_RESULT_NAME);
    return ours ? gst_message_get_structure(message) : NULL;
}

/* The field OUTPUT.PART, or NULL. */
static inline const GValue *berth_gst_result_field(const GstStructure *result, const char *output,
                                                   const char *part) {
    gchar *field = g_strconcat(output, ".", part, NULL);
    const GValue *value = gst_structure_get_value(result, field);
    g_free(field);
    return value;
}

/* The model's output of that name, valid as long as the result. FALSE where there is none, or
 * `result` is NULL. */
static inline gboolean berth_gst_result_output(const GstStructure *result, const char *name,
                                               berth_gst_tensor *tensor) {
    const GValue *shape = result ? berth_gst_result_field(result, name, "shape") : NULL;
    if (!shape)
        return FALSE;
    tensor->type = g_value_get_string(berth_gst_result_field(result, name, "type"));
    tensor->rank = MIN(gst_value_array_get_size(shape), (guint)BERTH_GST_MAX_RANK);
    for (guint i = 0; i < tensor->rank; i++)
        tensor->dims[i] = g_value_get_int64(gst_value_array_get_value(shape, i));
    tensor->data = gst_value_get_buffer(berth_gst_result_field(result, name, "data"));
    return TRUE;
}

/* Moves `count` points, each an x and a y, from the input's pixels to the visible picture's. A box
 * is its two corners. */
static inline void berth_gst_result_map_back(const GstStructure *result, float *points,
                                             gsize count) {
    static const char *const fields[2][4] = {
        {"picture-x", "picture-width", "crop-x", "crop-width"},
        {"picture-y", "picture-height", "crop-y", "crop-height"}};
    for (gsize axis = 0; axis < 2; axis++) {
        guint value[4] = {0};
        for (int i = 0; i < 4; i++)
            gst_structure_get_uint(result, fields[axis][i], &value[i]);
        for (gsize i = axis; i < 2 * count; i += 2)
            points[i] = (float)(value[2] + ((double)points[i] - value[0]) * value[3] / value[1]);
    }
}

#endif

#include "result.h"

#include <berth/gst.h>

#include <math.h>

_Static_assert((int)BERTH_GST_MAX_RANK == (int)BERTH_MAX_TENSOR_RANK, "no dimension may be lost");

void berth_gst_meta_register(void) {
    /* With no tag it passes through converters and encoders. It says which size it is about. */
    static const gchar *tags[] = {NULL};
    gst_meta_register_custom(BERTH_GST_META_NAME, tags, NULL, NULL, NULL);
}

static void take_member(GstStructure *parent, const char *name, GstStructure *member) {
    GValue value = G_VALUE_INIT;
    g_value_init(&value, GST_TYPE_STRUCTURE);
    g_value_take_boxed(&value, member);
    gst_structure_take_value(parent, name, &value);
}

GstStructure *berth_gst_result_new(berth_rectangle frame, const berth_frame_desc *desc,
                                   berth_rectangle picture) {
    const struct {
        const char *name;
        guint value;
    } sizes[] = {
        {"frame-width", frame.width},     {"frame-height", frame.height},
        {"crop-x", desc->crop.x},         {"crop-y", desc->crop.y},
        {"crop-width", desc->crop.width}, {"crop-height", desc->crop.height},
        {"input-width", desc->width},     {"input-height", desc->height},
        {"picture-x", picture.x},         {"picture-y", picture.y},
        {"picture-width", picture.width}, {"picture-height", picture.height},
    };
    GstStructure *result = gst_structure_new_empty(BERTH_GST_RESULT_NAME);
    for (size_t i = 0; i < BERTH_COUNT_OF(sizes); i++)
        gst_structure_set(result, sizes[i].name, G_TYPE_UINT, sizes[i].value, NULL);
    return result;
}

static void release_value(gpointer value) {
    ort->ReleaseValue(value);
}

static GstBuffer *take_data(const berth_tensor_info *output, const berth_tensor_info *input,
                            OrtValue **value) {
    if (output->size == 0)
        return gst_buffer_new();
    /* A model may return its own input. */
    if ((uintptr_t)output->data - (uintptr_t)input->data < input->size)
        return gst_buffer_new_memdup(output->data, output->size);
    return gst_buffer_new_wrapped_full(GST_MEMORY_FLAG_READONLY, output->data, output->size, 0,
                                       output->size, g_steal_pointer(value), release_value);
}

static GstStructure *describe(const berth_tensor_info *output, GstBuffer *data) {
    GValue shape = G_VALUE_INIT;
    gst_value_array_init(&shape, (guint)output->rank);
    for (int32_t i = 0; i < output->rank; i++) {
        GValue dimension = G_VALUE_INIT;
        g_value_set_int64(g_value_init(&dimension, G_TYPE_INT64), output->dims[i]);
        gst_value_array_append_and_take_value(&shape, &dimension);
    }
    GstStructure *tensor = gst_structure_new("tensor", "type", G_TYPE_STRING,
                                             berth_element_describe(output->type)->name, NULL);
    gst_structure_take_value(tensor, "shape", &shape);
    gst_structure_set(tensor, "data", GST_TYPE_BUFFER, data, NULL);
    return tensor;
}

berth_status berth_gst_result_take_outputs(GstStructure *result, const berth_cli_model *model,
                                           const berth_tensor_info *input, OrtValue **values) {
    g_autoptr(GstStructure) outputs = gst_structure_new_empty("outputs");
    for (size_t i = 0; i < model->signature.output_count; i++) {
        berth_tensor_info output;
        BERTH_TRY(berth_cli_value_view(model, i, values[i], &output));
        g_autoptr(GstBuffer) data = take_data(&output, input, &values[i]);
        take_member(outputs, output.name, describe(&output, data));
    }
    take_member(result, "outputs", g_steal_pointer(&outputs));
    return BERTH_OK;
}

void berth_gst_result_set_times(GstStructure *result, const GstSegment *segment,
                                GstBuffer *buffer) {
    GstClockTime time = GST_BUFFER_PTS(buffer);
    GstClockTime stream_time = GST_CLOCK_TIME_NONE;
    GstClockTime running_time = GST_CLOCK_TIME_NONE;
    if (segment->format == GST_FORMAT_TIME) {
        stream_time = gst_segment_to_stream_time(segment, GST_FORMAT_TIME, time);
        running_time = gst_segment_to_running_time(segment, GST_FORMAT_TIME, time);
    }
    gst_structure_set(result, "timestamp", G_TYPE_UINT64, time, "stream-time", G_TYPE_UINT64,
                      stream_time, "running-time", G_TYPE_UINT64, running_time, "duration",
                      G_TYPE_UINT64, GST_BUFFER_DURATION(buffer), NULL);
}

void berth_gst_result_attach(GstStructure *result, GstElement *element, GstBuffer *buffer) {
    GstCustomMeta *meta = gst_buffer_get_custom_meta(buffer, BERTH_GST_META_NAME);
    meta = meta ? meta : gst_buffer_add_custom_meta(buffer, BERTH_GST_META_NAME);
    g_autofree gchar *name = gst_element_get_name(element);
    take_member(gst_custom_meta_get_structure(meta), name, result);
}

static gboolean add_largest(GQuark name, GValue *value, gpointer unused) {
    (void)name;
    (void)unused;
    GstStructure *tensor = g_value_get_boxed(value);
    GstBuffer *data = gst_value_get_buffer(gst_structure_get_value(tensor, "data"));
    GstMapInfo map;
    if (strcmp(gst_structure_get_string(tensor, "type"), "float32") != 0 ||
        gst_buffer_get_size(data) == 0 || !gst_buffer_map(data, &map, GST_MAP_READ))
        return TRUE;
    const float *values = (const float *)map.data;
    guint64 best = 0;
    for (size_t i = 1; i < map.size / sizeof *values; i++)
        if (values[i] > values[best] || isnan(values[best]))
            best = i;
    gst_structure_set(tensor, "argmax", G_TYPE_UINT64, best, "max", G_TYPE_DOUBLE,
                      (double)values[best], NULL);
    gst_buffer_unmap(data, &map);
    return TRUE;
}

GstMessage *berth_gst_result_message(const GstStructure *result, GstElement *element) {
    GstStructure *copy = gst_structure_copy(result);
    gst_structure_map_in_place((GstStructure *)berth_gst_member(copy, "outputs"), add_largest,
                               NULL);
    return gst_message_new_element(GST_OBJECT(element), copy);
}

#include "result.h"

#include <berth/gst.h>

#include <math.h>

_Static_assert((int)BERTH_GST_MAX_RANK == (int)BERTH_MAX_TENSOR_RANK, "no dimension may be lost");

void berth_gst_meta_register(void) {
    /* With no tag it passes through converters and encoders. It says which size it is about. */
    static const gchar *tags[] = {NULL};
    gst_meta_register_custom(BERTH_GST_META_NAME, tags, NULL, NULL, NULL);
}

/* Fields, not nested structures, which gst-launch buries in backslashes and bindings free early. */
static void take_field(GstStructure *result, const char *output, const char *part, GValue *value) {
    g_autofree gchar *field = g_strconcat(output, ".", part, NULL);
    gst_structure_take_value(result, field, value);
}

/* A value of that type, which lasts until the end of the block. */
#define NEW_VALUE(type) g_value_init(&(GValue)G_VALUE_INIT, type)

GstStructure *berth_gst_result_new(berth_rectangle frame, const berth_frame_desc *desc,
                                   berth_rectangle picture) {
    const struct {
        const char *name;
        guint value;
    } sizes[] = {
        {"frame-width", frame.width},     {"frame-height", frame.height},
        {"crop-x", (guint)desc->crop.x},  {"crop-y", (guint)desc->crop.y},
        {"crop-width", desc->crop.width}, {"crop-height", desc->crop.height},
        {"input-width", desc->width},     {"input-height", desc->height},
        {"picture-x", (guint)picture.x},  {"picture-y", (guint)picture.y},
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

static void add_output(GstStructure *result, const berth_tensor_info *output, GstBuffer *taken) {
    GValue *type = NEW_VALUE(G_TYPE_STRING);
    g_value_set_string(type, berth_element_describe(output->type)->name);
    take_field(result, output->name, "type", type);
    GValue *shape = NEW_VALUE(GST_TYPE_ARRAY);
    for (int32_t i = 0; i < output->rank; i++) {
        GValue *dimension = NEW_VALUE(G_TYPE_INT64);
        g_value_set_int64(dimension, output->dims[i]);
        gst_value_array_append_and_take_value(shape, dimension);
    }
    take_field(result, output->name, "shape", shape);
    GValue *data = NEW_VALUE(GST_TYPE_BUFFER);
    gst_value_take_buffer(data, taken);
    take_field(result, output->name, "data", data);
}

berth_status berth_gst_result_take_outputs(GstStructure *result, const berth_host_model *model,
                                           const berth_tensor_info *input, OrtValue **values) {
    for (size_t i = 0; i < model->signature.output_count; i++) {
        berth_tensor_info output;
        BERTH_TRY(berth_host_value_view(model, i, values[i], &output));
        add_output(result, &output, take_data(&output, input, &values[i]));
    }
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
    GValue *value = NEW_VALUE(GST_TYPE_STRUCTURE);
    g_value_take_boxed(value, result);
    gst_structure_take_value(gst_custom_meta_get_structure(meta), name, value);
}

static void add_largest(GstStructure *result, const char *output) {
    berth_gst_tensor tensor;
    GstMapInfo map;
    if (!berth_gst_result_output(result, output, &tensor) || strcmp(tensor.type, "float32") != 0 ||
        gst_buffer_get_size(tensor.data) == 0 || !gst_buffer_map(tensor.data, &map, GST_MAP_READ))
        return;
    const float *values = (const float *)map.data;
    size_t best = 0;
    for (size_t i = 1; i < map.size / sizeof *values; i++)
        if (values[i] > values[best] || isnan(values[best]))
            best = i;
    GValue *index = NEW_VALUE(G_TYPE_UINT64);
    GValue *largest = NEW_VALUE(G_TYPE_DOUBLE);
    g_value_set_uint64(index, best);
    g_value_set_double(largest, values[best]);
    gst_buffer_unmap(tensor.data, &map);
    take_field(result, output, "argmax", index);
    take_field(result, output, "max", largest);
}

GstMessage *berth_gst_result_message(const GstStructure *result, const berth_host_model *model,
                                     GstElement *element) {
    GstStructure *copy = gst_structure_copy(result);
    for (size_t i = 0; i < model->signature.output_count; i++)
        add_largest(copy, model->names[model->signature.input_count + i]);
    return gst_message_new_element(GST_OBJECT(element), copy);
}

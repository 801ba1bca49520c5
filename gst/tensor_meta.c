#include "tensor_meta.h"

#include <berth/gst.h>

#if defined(BERTH_GST_ANALYTICS)
#include <gst/analytics/analytics.h>

berth_status berth_gst_tensor_ids_load(const char *model_path, const berth_signature *model,
                                       berth_gst_tensor_ids *ids) {
    g_autofree gchar *path = g_strconcat(model_path, ".modelinfo", NULL);
    g_autoptr(GKeyFile) file = g_key_file_new();
    g_autoptr(GError) error = NULL;
    if (!g_key_file_load_from_file(file, path, G_KEY_FILE_NONE, &error) &&
        !g_error_matches(error, G_FILE_ERROR, G_FILE_ERROR_NOENT))
        return BERTH_FAIL(BERTH_INVALID_ARGUMENT, "cannot read %s: %s", path, error->message);
    ids->group = g_key_file_get_string(file, "modelinfo", "group-id", NULL);
    ids->outputs = g_new0(berth_gst_tensor_id, model->output_count);
    for (size_t i = 0; i < model->output_count; i++) {
        const char *name = model->tensors[model->input_count + i].name;
        g_autofree gchar *id = g_key_file_get_string(file, name, "id", NULL);
        g_autofree gchar *order = g_key_file_get_string(file, name, "dims-order", NULL);
        ids->outputs[i] = (berth_gst_tensor_id){g_quark_from_string(id ? id : name),
                                                g_strcmp0(order, "col-major") == 0, id != NULL};
    }
    return BERTH_OK;
}

static GstTensorDataType data_type_of(int32_t type) {
    static const GstTensorDataType types[BERTH_ELEMENT_END] = {
        [BERTH_I8] = GST_TENSOR_DATA_TYPE_INT8,     [BERTH_U8] = GST_TENSOR_DATA_TYPE_UINT8,
        [BERTH_I16] = GST_TENSOR_DATA_TYPE_INT16,   [BERTH_U16] = GST_TENSOR_DATA_TYPE_UINT16,
        [BERTH_I32] = GST_TENSOR_DATA_TYPE_INT32,   [BERTH_U32] = GST_TENSOR_DATA_TYPE_UINT32,
        [BERTH_I64] = GST_TENSOR_DATA_TYPE_INT64,   [BERTH_U64] = GST_TENSOR_DATA_TYPE_UINT64,
        [BERTH_F16] = GST_TENSOR_DATA_TYPE_FLOAT16, [BERTH_F32] = GST_TENSOR_DATA_TYPE_FLOAT32,
        [BERTH_F64] = GST_TENSOR_DATA_TYPE_FLOAT64, [BERTH_BOOL] = GST_TENSOR_DATA_TYPE_UINT8,
    };
    return types[type];
}

void berth_gst_tensor_meta_attach(const berth_gst_tensor_ids *ids, const berth_signature *model,
                                  const GstStructure *result, GstBuffer *buffer) {
    GstTensor **tensors = g_new(GstTensor *, model->output_count);
    guint count = 0;
    for (size_t i = 0; i < model->output_count; i++) {
        const berth_tensor_info *declared = &model->tensors[model->input_count + i];
        berth_gst_tensor output;
        if (!berth_gst_result_output(result, declared->name, &output))
            continue;
        /* GStreamer has no tensor without dimensions. */
        GstTensor *tensor = tensors[count++] = gst_tensor_alloc(MAX(output.rank, 1));
        tensor->id = ids->outputs[i].id;
        tensor->layout = GST_TENSOR_LAYOUT_CONTIGUOUS;
        tensor->data_type = data_type_of(declared->type);
        tensor->data = gst_buffer_ref(output.data);
        tensor->dims_order = ids->outputs[i].column_major ? GST_TENSOR_DIM_ORDER_COL_MAJOR
                                                          : GST_TENSOR_DIM_ORDER_ROW_MAJOR;
        tensor->dims[0] = 1;
        for (guint axis = 0; axis < output.rank; axis++)
            tensor->dims[axis] = (gsize)output.dims[axis];
    }
    gst_tensor_meta_set(gst_buffer_add_tensor_meta(buffer), count, tensors);
}

#else

berth_status berth_gst_tensor_ids_load(const char *model_path, const berth_signature *model,
                                       berth_gst_tensor_ids *ids) {
    (void)model_path, (void)model, (void)ids;
    return BERTH_OK;
}

void berth_gst_tensor_meta_attach(const berth_gst_tensor_ids *ids, const berth_signature *model,
                                  const GstStructure *result, GstBuffer *buffer) {
    (void)ids, (void)model, (void)result, (void)buffer;
}

#endif

void berth_gst_tensor_ids_clear(berth_gst_tensor_ids *ids) {
    g_clear_pointer(&ids->outputs, g_free);
    g_clear_pointer(&ids->group, g_free);
}

#if defined(BERTH_GST_ANALYTICS) && GST_CHECK_VERSION(1, 28, 0)

static GstCaps *describe_output(berth_gst_tensor_id id, const berth_tensor_info *output) {
    GValue dims = G_VALUE_INIT;
    g_value_init(&dims, GST_TYPE_ARRAY);
    for (int32_t axis = 0; axis < MAX(output->rank, 1); axis++) {
        /* A free size is 0 in caps, but a batch always holds one frame. */
        gint64 size = axis < output->rank ? output->dims[axis] : 1;
        GValue value = G_VALUE_INIT;
        g_value_set_int(g_value_init(&value, G_TYPE_INT),
                        size >= 0 ? (gint)MIN(size, G_MAXINT) : axis == 0 && output->rank > 1);
        gst_value_array_append_and_take_value(&dims, &value);
    }
    GstCaps *caps = gst_caps_new_simple(
        "tensor/strided", "tensor-id", G_TYPE_STRING, g_quark_to_string(id.id), "dims-order",
        G_TYPE_STRING, id.column_major ? "col-major" : "row-major", "type", G_TYPE_STRING,
        gst_tensor_data_type_get_name(data_type_of(output->type)), NULL);
    gst_structure_take_value(gst_caps_get_structure(caps, 0), "dims", &dims);
    return caps;
}

static void add_group(const berth_gst_tensor_ids *ids, const berth_signature *model,
                      GstStructure *groups) {
    GValue outputs = G_VALUE_INIT;
    g_value_init(&outputs, GST_TYPE_UNIQUE_LIST);
    for (size_t i = 0; i < model->output_count; i++) {
        const berth_tensor_info *output = &model->tensors[model->input_count + i];
        if (!ids->outputs[i].listed)
            continue;
        GValue value = G_VALUE_INIT;
        g_value_take_boxed(g_value_init(&value, GST_TYPE_CAPS),
                           describe_output(ids->outputs[i], output));
        gst_value_unique_list_append_and_take_value(&outputs, &value);
    }
    gst_structure_take_value(groups, ids->group, &outputs);
}

void berth_gst_tensor_caps_update(const berth_gst_tensor_ids *ids, const berth_signature *model,
                                  gboolean adds, GstCaps *caps) {
    for (guint i = 0; ids->group && i < gst_caps_get_size(caps); i++) {
        GstStructure *video = gst_caps_get_structure(caps, i);
        g_autoptr(GstStructure) groups = NULL;
        if (!gst_structure_get(video, "tensors", GST_TYPE_STRUCTURE, &groups, NULL))
            groups = gst_structure_new_empty("tensorgroups");
        if (adds)
            add_group(ids, model, groups);
        else
            gst_structure_remove_field(groups, ids->group);
        if (gst_structure_n_fields(groups) > 0)
            gst_structure_set(video, "tensors", GST_TYPE_STRUCTURE, groups, NULL);
        else
            gst_structure_remove_field(video, "tensors");
    }
}

#else

void berth_gst_tensor_caps_update(const berth_gst_tensor_ids *ids, const berth_signature *model,
                                  gboolean adds, GstCaps *caps) {
    (void)ids, (void)model, (void)adds, (void)caps;
}

#endif

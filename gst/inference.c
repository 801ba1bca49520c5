#include "inference.h"

#include "base/frame_tensor.h"
#include "frame.h"
#include "result.h"

#include <dlfcn.h>

#define ORT_SONAME "libonnxruntime.so.1"

/* Elements share ONNX Runtime's environment, in which the first registers the plugin. */
static GMutex runtime_lock;
/* The plugin serves one copy of ONNX Runtime in a process, so the first that worked is kept. */
static gchar *runtime_path;

static void pass_message(OrtLoggingLevel level, const char *message) {
    GST_CAT_LEVEL_LOG(berth_gst_debug,
                      level >= ORT_LOGGING_LEVEL_WARNING ? GST_LEVEL_WARNING
                      : level == ORT_LOGGING_LEVEL_INFO  ? GST_LEVEL_INFO
                                                         : GST_LEVEL_LOG,
                      NULL, "%s", message);
}

static const char *runtime_of_application(void) {
    void *loaded = dlopen(ORT_SONAME, RTLD_LAZY | RTLD_NOLOAD);
    if (!loaded)
        return NULL;
    dlclose(loaded);
    return ORT_SONAME;
}

berth_status berth_gst_session_start(berth_gst_session *session) {
    GstDebugLevel wanted = gst_debug_category_get_threshold(berth_gst_debug);
    berth_host_runtime_desc desc = {.library_setting = "ONNXRUNTIME_ROOT",
                                    .log = pass_message,
                                    .log_level = wanted >= GST_LEVEL_LOG ? ORT_LOGGING_LEVEL_VERBOSE
                                                 : wanted >= GST_LEVEL_INFO
                                                     ? ORT_LOGGING_LEVEL_INFO
                                                     : ORT_LOGGING_LEVEL_WARNING};
    g_mutex_lock(&runtime_lock);
    desc.library = runtime_path ? runtime_path : runtime_of_application();
    berth_status status = berth_host_runtime_start(&desc, &session->runtime);
    if (status == BERTH_OK && !runtime_path)
        runtime_path = g_strdup(session->runtime.path);
    g_mutex_unlock(&runtime_lock);
    BERTH_TRY(status);
    GST_INFO("ONNX Runtime %s, from %s", session->runtime.version, session->runtime.path);
    return berth_host_check(ort->CreateRunOptions(&session->run_options));
}

/* GStreamer reads bare words such as on, off and true as booleans. */
static OrtKeyValuePairs *pairs_of(const GstStructure *fields, const char *yes, const char *no) {
    OrtKeyValuePairs *pairs = NULL;
    ort->CreateKeyValuePairs(&pairs);
    for (gint i = 0; fields && i < gst_structure_n_fields(fields); i++) {
        const gchar *key = gst_structure_nth_field_name(fields, (guint)i);
        const GValue *value = gst_structure_get_value(fields, key);
        g_autofree gchar *text =
            G_VALUE_HOLDS_STRING(value) ? g_value_dup_string(value) : gst_value_serialize(value);
        const char *word = !G_VALUE_HOLDS_BOOLEAN(value) ? text
                           : g_value_get_boolean(value)  ? yes
                                                         : no;
        ort->AddKeyValuePair(pairs, key, word ? word : "");
    }
    return pairs;
}

/* GStreamer has read a name such as 007 as a number, and its spelling is lost. */
static berth_status check_folder_is_text(const GstStructure *options) {
    const GValue *folder = options ? gst_structure_get_value(options, "cache_dir") : NULL;
    if (folder && !G_VALUE_HOLDS_STRING(folder))
        return BERTH_FAIL(BERTH_INVALID_ARGUMENT,
                          "GStreamer reads this cache_dir as %s: write cache_dir=(string)NAME",
                          G_VALUE_TYPE_NAME(folder));
    return BERTH_OK;
}

static berth_status check_input(const berth_signature *model) {
    if (model->input_count != 1)
        return BERTH_FAIL(BERTH_UNSUPPORTED, "the model has %zu inputs, but a frame fills only one",
                          model->input_count);
    const berth_tensor_info *input = &model->tensors[0];
    if (!berth_frame_has_type(input->type))
        return BERTH_FAIL(BERTH_UNSUPPORTED,
                          "the input \"%s\" is %s, not float32, float16, uint8 or int8",
                          input->name, berth_element_describe(input->type)->name);
    if (!berth_shape_takes_frames(input))
        return BERTH_FAIL(BERTH_UNSUPPORTED,
                          "the input \"%s\" has the shape %s, which is not that of one picture",
                          input->name, berth_shape_print(input).text);
    return BERTH_OK;
}

berth_status berth_gst_session_load(berth_gst_session *session,
                                    const berth_gst_model_settings *settings) {
    BERTH_TRY(check_folder_is_text(settings->options));
    /* Threads that spin between frames would take the cores from the rest of the pipeline. */
    berth_host_model_desc desc = {.path = settings->path,
                                  .device = settings->device ? settings->device : "cpu",
                                  .threads = settings->threads,
                                  .stops_spinning = true,
                                  .options = pairs_of(settings->options, "on", "off"),
                                  .config = pairs_of(settings->session_config, "1", "0")};
    if (!ort->GetKeyValue(desc.options, "precision"))
        ort->AddKeyValuePair(desc.options, "precision", settings->precision);
    berth_status status = berth_host_model_load(&session->runtime, &desc, &session->model);
    ort->ReleaseKeyValuePairs(desc.options);
    ort->ReleaseKeyValuePairs(desc.config);
    BERTH_TRY(status);
    BERTH_TRY(berth_gst_tensor_ids_load(settings->path, &session->model.signature, &session->ids));
    return check_input(&session->model.signature);
}

void berth_gst_session_close(berth_gst_session *session) {
    if (session->run_options)
        ort->ReleaseRunOptions(session->run_options);
    berth_gst_tensor_ids_clear(&session->ids);
    berth_host_model_close(&session->model);
    g_mutex_lock(&runtime_lock);
    berth_host_runtime_close(&session->runtime);
    g_mutex_unlock(&runtime_lock);
    *session = (berth_gst_session){0};
}

void berth_gst_session_interrupt(const berth_gst_session *session, bool interrupted) {
    ort->ReleaseStatus((interrupted ? ort->RunOptionsSetTerminate
                                    : ort->RunOptionsUnsetTerminate)(session->run_options));
}

void berth_gst_bindings_clear(berth_gst_bindings *bindings) {
    if (bindings->values)
        ort->ReleaseValue(bindings->values[0]);
    g_free(bindings->values);
    berth_memory_release(bindings->memory);
    *bindings = (berth_gst_bindings){0};
}

/* Makes the bindings hold an input of that shape. */
static berth_status fit_bindings(const berth_host_model *model, const berth_tensor_info *input,
                                 berth_gst_bindings *bindings) {
    if (bindings->values && bindings->values[0] &&
        memcmp(bindings->input.dims, input->dims, sizeof input->dims) == 0)
        return BERTH_OK;
    berth_gst_bindings_clear(bindings);
    BERTH_TRY(berth_memory_create(NULL, input->size, &bindings->memory));
    bindings->input = *input;
    bindings->input.data = berth_memory_data(bindings->memory);
    bindings->values = g_new0(OrtValue *, 1 + model->signature.output_count);
    return berth_host_value_wrap(model, &bindings->input, &bindings->values[0]);
}

static berth_status run(const berth_gst_session *session, berth_gst_bindings *bindings,
                        GstStructure *result) {
    const berth_host_model *model = &session->model;
    size_t count = model->signature.output_count;
    OrtValue **outputs = bindings->values + 1;
    /* ONNX Runtime takes the outputs from its arena, to which they return with their last user. */
    berth_status status = berth_host_check(
        ort->Run(model->session, session->run_options, model->names,
                 (const OrtValue *const *)bindings->values, 1, model->names + 1, count, outputs));
    if (status == BERTH_OK)
        status = berth_gst_result_take_outputs(result, model, &bindings->input, outputs);
    berth_host_values_release(outputs, count);
    return status;
}

berth_status berth_gst_infer(const berth_gst_session *session, berth_gst_bindings *bindings,
                             const GstVideoInfo *video, GstBuffer *buffer, berth_frame_desc desc,
                             GstStructure **result) {
    berth_rectangle visible = berth_gst_frame_visible(video, buffer);
    berth_rectangle *crop = &desc.crop;
    if (!crop->x && !crop->y && !crop->width && !crop->height)
        *crop = (berth_rectangle){0, 0, visible.width, visible.height};
    berth_tensor_info input = {0};
    berth_rectangle picture;
    BERTH_TRY(berth_shape_apply_frame(&session->model.signature.tensors[0], visible.width,
                                      visible.height, &desc, &input));
    desc.type = input.type;
    BERTH_TRY(berth_frame_place(visible.width, visible.height, &desc, &picture));
    BERTH_TRY(fit_bindings(&session->model, &input, bindings));
    BERTH_TRY(BERTH_IN_CONTEXT(berth_gst_frame_convert(video, buffer, &desc, bindings->memory),
                               "cannot convert the frame"));

    g_autoptr(GstStructure) made = berth_gst_result_new(visible, &desc, picture);
    BERTH_TRY(BERTH_IN_CONTEXT(run(session, bindings, made), "the model failed"));
    *result = g_steal_pointer(&made);
    return BERTH_OK;
}

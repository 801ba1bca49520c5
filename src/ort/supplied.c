#include "ort/supplied.h"

#include "graph/storage.h"
#include "ort/read_graph.h"

#include <stdlib.h>
#include <string.h>

/* A placeholder has a type that we never take, so it is known when it comes back unreplaced. */
#define PLACEHOLDER_TYPE ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT16

static OrtStatus *create_placeholder(OrtValue **tensor) {
    static uint16_t element;
    OrtMemoryInfo *host = NULL;
    BERTH_ORT_TRY(berth_ort->CreateCpuMemoryInfo(OrtDeviceAllocator, OrtMemTypeDefault, &host));
    OrtStatus *status = berth_ort->CreateTensorWithDataAsOrtValue(
        host, &element, sizeof element, NULL, 0, PLACEHOLDER_TYPE, tensor);
    berth_ort->ReleaseMemoryInfo(host);
    return status;
}

OrtStatus *berth_ort_supplied_find(const OrtSessionOptions *options, berth_graph *graph,
                                   berth_ort_supplied *supplied) {
    supplied->values = calloc(graph->value_count + 1, sizeof(berth_value *));
    supplied->names = calloc(graph->value_count + 1, sizeof(const char *));
    supplied->tensors = calloc(graph->value_count + 1, sizeof(OrtValue *));
    if (!supplied->values || !supplied->names || !supplied->tensors)
        return berth_ort_error(BERTH_NO_MEMORY());
    OrtSessionOptions *copy = NULL;
    OrtValue *placeholder = NULL;
    OrtStatus *status = berth_ort->CloneSessionOptions(options, &copy);
    if (!status)
        status = create_placeholder(&placeholder);
    for (size_t i = 0; !status && i < graph->value_count; i++) {
        berth_value *value = &graph->values[i];
        if (value->producer || berth_storage_type(value->type) == BERTH_OTHER_ELEMENT)
            continue;
        OrtStatus *taken = berth_ort->AddInitializer(copy, value->name, placeholder);
        value->supplied = taken != NULL;
        berth_ort->ReleaseStatus(taken);
        if (value->supplied && value->constant) {
            supplied->names[supplied->count] = value->name;
            supplied->values[supplied->count++] = value;
        }
    }
    berth_ort->ReleaseSessionOptions(copy);
    berth_ort->ReleaseValue(placeholder);
    return status;
}

/* The graph takes what is added to it, and the model takes the graph. */
typedef struct model_parts {
    const OrtModelEditorApi *editor;
    OrtValue *placeholder;
    OrtTypeInfo *type;
    OrtValueInfo **outputs;
    OrtGraph *graph;
    OrtModel *model;
} model_parts;

static OrtStatus *build_model(const berth_ort_supplied *supplied, model_parts *parts) {
    const OrtModelEditorApi *editor = parts->editor;
    BERTH_ORT_TRY(editor->CreateGraph(&parts->graph));
    for (size_t i = 0; i < supplied->count; i++) {
        const char *name = supplied->names[i];
        BERTH_ORT_TRY(create_placeholder(&parts->placeholder));
        if (!parts->type)
            BERTH_ORT_TRY(berth_ort->GetTypeInfo(parts->placeholder, &parts->type));
        BERTH_ORT_TRY(editor->CreateValueInfo(name, parts->type, &parts->outputs[i]));
        BERTH_ORT_TRY(editor->AddInitializerToGraph(parts->graph, name, parts->placeholder, false));
        parts->placeholder = NULL;
    }
    BERTH_ORT_TRY(editor->SetGraphOutputs(parts->graph, parts->outputs, supplied->count));
    memset(parts->outputs, 0, supplied->count * sizeof(OrtValueInfo *));
    BERTH_ORT_TRY(editor->CreateModel(&(const char *){""}, &(int){21}, 1, &parts->model));
    BERTH_ORT_TRY(editor->AddGraphToModel(parts->model, parts->graph));
    parts->graph = NULL;
    return NULL;
}

static OrtStatus *create_session(const berth_ort_supplied *supplied, const OrtEnv *env,
                                 const OrtSessionOptions *options, OrtSession **session) {
    model_parts parts = {.editor = berth_ort->GetModelEditorApi()};
    if (!parts.editor)
        return BERTH_ORT_FAIL(BERTH_UNSUPPORTED, "this ONNX Runtime has no model editor");
    parts.outputs = calloc(supplied->count, sizeof(OrtValueInfo *));
    if (!parts.outputs)
        return berth_ort_error(BERTH_NO_MEMORY());
    OrtStatus *status = build_model(supplied, &parts);
    if (!status)
        status = parts.editor->CreateSessionFromModel(env, parts.model, options, session);
    for (size_t i = 0; i < supplied->count; i++)
        berth_ort->ReleaseValueInfo(parts.outputs[i]);
    free(parts.outputs);
    berth_ort->ReleaseValue(parts.placeholder);
    berth_ort->ReleaseTypeInfo(parts.type);
    berth_ort->ReleaseGraph(parts.graph);
    berth_ort->ReleaseModel(parts.model);
    return status;
}

/* The application should see no thread, file or message of this session. */
static OrtStatus *make_quiet(OrtSessionOptions *options) {
    BERTH_ORT_TRY(berth_ort->SetIntraOpNumThreads(options, 1));
    BERTH_ORT_TRY(berth_ort->SetSessionExecutionMode(options, ORT_SEQUENTIAL));
    BERTH_ORT_TRY(berth_ort->SetSessionGraphOptimizationLevel(options, ORT_DISABLE_ALL));
    BERTH_ORT_TRY(berth_ort->SetOptimizedModelFilePath(options, ORT_TSTR("")));
    BERTH_ORT_TRY(berth_ort->SetSessionLogSeverityLevel(options, ORT_LOGGING_LEVEL_FATAL));
    BERTH_ORT_TRY(berth_ort->DisableProfiling(options));
    return berth_ort->DisableCpuMemArena(options);
}

OrtStatus *berth_ort_supplied_fetch(const OrtSessionOptions *options,
                                    berth_ort_supplied *supplied) {
    if (supplied->count == 0)
        return NULL;
    OrtEnv *env = NULL;
    OrtSessionOptions *copy = NULL;
    OrtSession *session = NULL;
    /* There is one environment in a process, and this only holds it. */
    OrtStatus *status = berth_ort->CreateEnv(ORT_LOGGING_LEVEL_WARNING, "berth", &env);
    if (!status)
        status = berth_ort->CloneSessionOptions(options, &copy);
    if (!status)
        status = make_quiet(copy);
    if (!status)
        status = create_session(supplied, env, copy, &session);
    if (!status)
        status = berth_ort->Run(session, NULL, NULL, NULL, 0, supplied->names, supplied->count,
                                supplied->tensors);
    berth_ort->ReleaseSession(session);
    berth_ort->ReleaseSessionOptions(copy);
    berth_ort->ReleaseEnv(env);
    return status;
}

OrtStatus *berth_ort_supplied_apply(const berth_ort_supplied *supplied) {
    for (size_t i = 0; i < supplied->count; i++) {
        berth_value *value = supplied->values[i];
        berth_value in_model = *value;
        BERTH_ORT_TRY(berth_ort_read_tensor(supplied->tensors[i], value));
        value->file = NULL;
        if (value->type != in_model.type)
            return BERTH_ORT_FAIL(BERTH_INVALID_ARGUMENT,
                                  "the tensor that AddInitializer gave for '%s' must be in the "
                                  "host's memory, and of the model's type",
                                  value->name);
    }
    return NULL;
}

void berth_ort_supplied_release(berth_ort_supplied *supplied) {
    for (size_t i = 0; i < supplied->count; i++)
        berth_ort->ReleaseValue(supplied->tensors[i]);
    free(supplied->values);
    free(supplied->names);
    free(supplied->tensors);
}

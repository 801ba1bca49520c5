#include "session.h"

#include "os/process.h"
#include "report.h"

#include <stdlib.h>
#include <string.h>

enum { MAX_THREADS = 1024 };

const berth_cli_option berth_cli_runtime_options[] = {
    {"ort", 0, "FILE", "the libonnxruntime to load; default: $BERTH_ORT, or search"},
    {0},
};

const berth_cli_option berth_cli_model_options[] = {
    {"device", 'd', "NAME", "one of `berth devices`; default: cpu"},
    {"threads", 't', "N", "default: one for each core"},
    {"precision", 'p', "exact|fast", "default: exact"},
    {"option", 'O', "KEY=VALUE", "another option of the provider; may be repeated"},
    {"session-config", 'C', "KEY=VALUE", "a config entry of ONNX Runtime's; may be repeated"},
    {0},
};

static void pass_message(OrtLoggingLevel level, const char *message) {
    if (level >= ORT_LOGGING_LEVEL_WARNING) {
        (void)fputs("berth: ", stderr);
        berth_cli_put_text(message, stderr);
        (void)fputs("\n", stderr);
    }
}

berth_status berth_cli_runtime_open(const berth_cli_arguments *arguments,
                                    berth_host_runtime *runtime) {
    return berth_cli_runtime_open_logging(arguments, pass_message, runtime);
}

berth_status berth_cli_runtime_open_logging(const berth_cli_arguments *arguments,
                                            berth_host_logger *log, berth_host_runtime *runtime) {
    /* Recent builds otherwise report usage over the network. */
    berth_os_variable_default("ORT_DISABLE_TELEMETRY", "1");
    berth_host_runtime_desc desc = {berth_cli_value(arguments, "ort"), "--ort", log,
                                    ORT_LOGGING_LEVEL_WARNING};
    return berth_host_runtime_start(&desc, runtime);
}

static berth_status read_pairs(const berth_cli_arguments *arguments, const char *name,
                               OrtKeyValuePairs *pairs) {
    const char *option = NULL;
    for (size_t i = 0; (option = berth_cli_value_at(arguments, name, i)); i++) {
        size_t length = strcspn(option, "=");
        if (length == 0 || !option[length])
            return BERTH_FAIL(BERTH_INVALID_ARGUMENT, "--%s is \"%s\", not KEY=VALUE", name,
                              option);
        char *key = strdup(option);
        if (!key)
            return BERTH_NO_MEMORY();
        key[length] = '\0';
        ort->AddKeyValuePair(pairs, key, option + length + 1);
        free(key);
    }
    return BERTH_OK;
}

berth_status berth_cli_model_load(const berth_host_runtime *runtime,
                                  const berth_cli_arguments *arguments, berth_host_model_desc desc,
                                  berth_host_model *model) {
    *model = (berth_host_model){0};
    BERTH_TRY(berth_cli_number(arguments, "threads", 1, MAX_THREADS, &desc.threads));
    ort->CreateKeyValuePairs(&desc.options);
    ort->CreateKeyValuePairs(&desc.config);
    const char *precision = berth_cli_value(arguments, "precision");
    if (precision)
        ort->AddKeyValuePair(desc.options, "precision", precision);
    berth_status status = read_pairs(arguments, "option", desc.options);
    if (status == BERTH_OK)
        status = read_pairs(arguments, "session-config", desc.config);
    if (status == BERTH_OK)
        status = berth_host_model_load(runtime, &desc, model);
    ort->ReleaseKeyValuePairs(desc.options);
    ort->ReleaseKeyValuePairs(desc.config);
    return status;
}

berth_status berth_cli_model_open(const berth_host_runtime *runtime,
                                  const berth_cli_arguments *arguments, berth_cli_provider provider,
                                  berth_host_model *model) {
    berth_host_model_desc desc = {.path = arguments->operands[0]};
    const char *device = berth_cli_value(arguments, "device");
    if (provider == BERTH_CLI_BERTH)
        desc.device = device ? device : "cpu";
    berth_cli_progress("Loading the model");
    berth_status status = berth_cli_model_load(runtime, arguments, desc, model);
    berth_cli_progress_end();
    return status;
}

berth_status berth_cli_with_model(const berth_cli_arguments *arguments, berth_cli_model_user *body,
                                  json_t *report) {
    berth_host_runtime runtime;
    berth_host_model model = {0};
    berth_status status = berth_cli_runtime_open(arguments, &runtime);
    if (status == BERTH_OK)
        status = berth_cli_model_open(&runtime, arguments, BERTH_CLI_BERTH, &model);
    if (status == BERTH_OK)
        status = body(&runtime, &model, arguments, report);
    berth_host_model_close(&model);
    berth_host_runtime_close(&runtime);
    return status;
}

static berth_status list_nodes(const OrtEpAssignedSubgraph *part, json_t *list) {
    const OrtEpAssignedNode *const *nodes = NULL;
    size_t count = 0;
    ORT_TRY(ort->EpAssignedSubgraph_GetNodes(part, &nodes, &count));
    for (size_t i = 0; i < count; i++) {
        const char *name = NULL;
        const char *type = NULL;
        ORT_TRY(ort->EpAssignedNode_GetName(nodes[i], &name));
        ORT_TRY(ort->EpAssignedNode_GetOperatorType(nodes[i], &type));
        json_array_append_new(
            list, json_pack("{so so}", "name", berth_cli_text(name), "type", berth_cli_text(type)));
    }
    return BERTH_OK;
}

berth_status berth_cli_model_placement(const berth_host_model *model, json_t *regions,
                                       json_t *left) {
    const OrtEpAssignedSubgraph *const *parts = NULL;
    size_t count = 0;
    ORT_TRY(ort->Session_GetEpGraphAssignmentInfo(model->session, &parts, &count));
    for (size_t i = 0; i < count; i++) {
        const char *provider = NULL;
        ORT_TRY(ort->EpAssignedSubgraph_GetEpName(parts[i], &provider));
        json_t *list = left;
        if (strncmp(provider, "Berth", strlen("Berth")) == 0 &&
            json_array_append_new(regions, list = json_array()) != 0)
            return BERTH_NO_MEMORY();
        BERTH_TRY(list_nodes(parts[i], list));
    }
    return BERTH_OK;
}

#include "host/runtime.h"

#include "host/message.h"
#include "os/library.h"
#include "os/process.h"
#include "search_paths.h"

#include <berth/ort.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { API_VERSION = 24 };

const OrtApi *ort;

berth_status berth_host_check(OrtStatus *status) {
    if (!status)
        return BERTH_OK;
    char line[BERTH_ERROR_CAPACITY];
    berth_host_message_shorten(ort->GetErrorMessage(status), line, sizeof line);
    bool invalid = ort->GetErrorCode(status) == ORT_INVALID_ARGUMENT;
    ort->ReleaseStatus(status);
    return BERTH_FAIL(invalid ? BERTH_INVALID_ARGUMENT : BERTH_FAILED, "%s", line);
}

static berth_status load(const char *name, berth_host_runtime *runtime) {
    void *library = NULL;
    BERTH_TRY(berth_os_library_open(name, &library));
    void *entry = berth_os_library_symbol(library, "OrtGetApiBase");
    if (!entry)
        return BERTH_FAIL(BERTH_INVALID_ARGUMENT, "%s is not ONNX Runtime", name);
    const OrtApiBase *base = ((const OrtApiBase *(*)(void))entry)();
    runtime->version = base->GetVersionString();
    free(runtime->path);
    if (!(runtime->path = berth_os_library_path(entry)))
        return BERTH_NO_MEMORY();
    /* Asked for an API that it lacks, it would print a complaint of its own. */
    bool old = strncmp(runtime->version, "1.", 2) == 0 &&
               strtol(runtime->version + 2, NULL, 10) < API_VERSION;
    ort = old ? NULL : base->GetApi(API_VERSION);
    if (!ort)
        return BERTH_FAIL(BERTH_UNSUPPORTED, "%s is ONNX Runtime %s, but Berth needs 1.%d or later",
                          runtime->path, runtime->version, API_VERSION);
    return BERTH_OK;
}

/* Takes the first that loads and is new enough. */
static berth_status search(const char *setting, berth_host_runtime *runtime) {
    const struct { const char *folder, *pattern; } paths[] = {BERTH_ORT_SEARCH_PATHS};
    char problem[BERTH_ERROR_CAPACITY] = "cannot find ONNX Runtime";
    for (size_t i = 0; i < BERTH_COUNT_OF(paths); i++) {
        const char *folder = paths[i].folder;
        char *path = folder && *folder ? berth_os_path_match(folder, paths[i].pattern) : NULL;
        if (!path)
            continue;
        berth_status status = load(path, runtime);
        free(path);
        if (status == BERTH_OK)
            return status;
        (void)snprintf(problem, sizeof problem, "%s", berth_last_error());
    }
    berth_status status = load(BERTH_ORT_LIBRARY, runtime);
    if (status == BERTH_OK)
        return status;
    return BERTH_FAIL(BERTH_UNSUPPORTED,
                      "%s: run `pip install --upgrade onnxruntime`, or name a libonnxruntime with "
                      "%s or BERTH_ORT",
                      status == BERTH_UNSUPPORTED ? berth_last_error() : problem, setting);
}

/* Errors reach us as statuses, so ONNX Runtime's own messages would only repeat them. */
static void ORT_API_CALL pass_message(void *log, OrtLoggingLevel level, const char *category,
                                      const char *id, const char *location, const char *message) {
    (void)category;
    (void)id;
    if (strncmp(location, "berth:", strlen("berth:")) == 0)
        ((berth_host_logger *)log)(level, message);
}

berth_status berth_host_runtime_start(const berth_host_runtime_desc *desc,
                                      berth_host_runtime *runtime) {
    *runtime = (berth_host_runtime){.log = desc->log, .log_level = desc->log_level};
    const char *named = desc->library ? desc->library : getenv("BERTH_ORT");
    BERTH_TRY(named && *named ? load(named, runtime) : search(desc->library_setting, runtime));

    /* We are linked to the plugin, so the loader has found it. ONNX Runtime would take a relative
     * path as relative to itself. */
    char *plugin = berth_os_library_path((const void *)berth_ep_copied_bytes);
    runtime->plugin_path = plugin ? berth_os_path_absolute(plugin) : NULL;
    free(plugin);
    if (!runtime->plugin_path)
        return BERTH_FAIL(BERTH_SYSTEM_ERROR, "cannot find the plugin's file");
    ORT_TRY(ort->CreateEnvWithCustomLogger(pass_message, (void *)desc->log, runtime->log_level,
                                           "berth", &runtime->env));
    /* A process has one environment, in which someone may have registered the plugin. */
    if (berth_host_runtime_device(runtime, "cpu"))
        return BERTH_OK;
    ORTCHAR_T *path = NULL;
    BERTH_TRY(berth_os_path_native(runtime->plugin_path, &path));
    OrtStatus *status = ort->RegisterExecutionProviderLibrary(runtime->env, "berth", path);
    free(path);
    return berth_host_check(status);
}

void berth_host_runtime_close(berth_host_runtime *runtime) {
    if (runtime->env)
        ort->ReleaseEnv(runtime->env);
    free(runtime->path);
    free(runtime->plugin_path);
}

const OrtEpDevice *berth_host_runtime_device(const berth_host_runtime *runtime, const char *name) {
    const OrtEpDevice *const *devices = NULL;
    size_t count = 0;
    ort->ReleaseStatus(ort->GetEpDevices(runtime->env, &devices, &count));
    for (size_t i = 0; i < count; i++) {
        const char *device = ort->GetKeyValue(ort->EpDevice_EpMetadata(devices[i]), "device");
        if (strcmp(ort->EpDevice_EpVendor(devices[i]), "Berth") == 0 && device &&
            strcmp(device, name) == 0)
            return devices[i];
    }
    return NULL;
}

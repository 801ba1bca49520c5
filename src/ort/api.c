#include "ort/api.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

const OrtApi *berth_ort;
const OrtEpApi *berth_ort_ep_api;
long berth_ort_host_api;

OrtStatus *berth_ort_bind(const OrtApiBase *base) {
    /* Asking an older host for our API would make it print, so its version is read first. */
    const char *version = base->GetVersionString();
    char *rest = NULL;
    long major = strtol(version, &rest, 10);
    long minor = *rest == '.' ? strtol(rest + 1, NULL, 10) : 0;
    const OrtApi *api =
        major > 1 || minor >= BERTH_ORT_API_VERSION ? base->GetApi(BERTH_ORT_API_VERSION) : NULL;
    if (!api) {
        berth_set_error("Berth needs ONNX Runtime 1.%d or later, but this is %s",
                        BERTH_ORT_API_VERSION, version);
        return base->GetApi(1)->CreateStatus(ORT_FAIL, berth_last_error());
    }
    /* One version's functions would be called on the other's objects. */
    static char bound_version[32];
    if (berth_ort && strncmp(version, bound_version, sizeof bound_version - 1) != 0) {
        berth_set_error("this process already uses Berth with ONNX Runtime %s, so it cannot "
                        "also use it with %s; make both load the same version",
                        bound_version, version);
        return api->CreateStatus(ORT_FAIL, berth_last_error());
    }
    /* A second registration must not write what running sessions read. */
    if (berth_ort != api) {
        (void)snprintf(bound_version, sizeof bound_version, "%s", version);
        berth_ort = api;
        berth_ort_host_api = minor;
        berth_ort_ep_api = api->GetEpApi();
    }
    return NULL;
}

OrtErrorCode berth_ort_error_code(berth_status status) {
    if (status == BERTH_INVALID_ARGUMENT)
        return ORT_INVALID_ARGUMENT;
    return status == BERTH_UNSUPPORTED ? ORT_NOT_IMPLEMENTED : ORT_EP_FAIL;
}

bool berth_ort_logs(const OrtLogger *logger, OrtLoggingLevel level) {
    OrtLoggingLevel lowest = ORT_LOGGING_LEVEL_FATAL;
    if (logger)
        berth_ort->ReleaseStatus(berth_ort->Logger_GetLoggingSeverityLevel(logger, &lowest));
    return logger && level >= lowest;
}

void berth_ort_log(const OrtLogger *logger, OrtLoggingLevel level, const char *format, ...) {
    if (!berth_ort_logs(logger, level))
        return;
    char message[1024];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    berth_ort->ReleaseStatus(
        berth_ort->Logger_LogMessage(logger, level, message, ORT_TSTR("berth"), 0, "Berth"));
}

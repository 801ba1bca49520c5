/* ONNX Runtime, found on this machine and loaded with the plugin. Nothing in this folder prints. */
#ifndef BERTH_HOST_RUNTIME_H
#define BERTH_HOST_RUNTIME_H

#include "base/arithmetic.h"
#include "base/status.h"

#include <onnxruntime_c_api.h>

/* Set once a runtime has been opened. */
extern const OrtApi *ort;

/* Gets each of the plugin's messages, on any thread. */
typedef void berth_host_logger(OrtLoggingLevel level, const char *message);

typedef struct berth_host_runtime {
    OrtEnv *env;
    const char *version;
    char *path, *plugin_path;
    berth_host_logger *log;
    OrtLoggingLevel log_level;
} berth_host_runtime;

typedef struct berth_host_runtime_desc {
    const char *library;         /* NULL: $BERTH_ORT, or search */
    const char *library_setting; /* how a user names that, for the error */
    berth_host_logger *log;
    OrtLoggingLevel log_level;
} berth_host_runtime_desc;

/* Close it after a failure too. */
berth_status berth_host_runtime_start(const berth_host_runtime_desc *desc,
                                      berth_host_runtime *runtime);
void berth_host_runtime_close(berth_host_runtime *runtime);

/* The plugin's device of that name, such as "cpu", or NULL. */
const OrtEpDevice *berth_host_runtime_device(const berth_host_runtime *runtime, const char *name);

/* Takes over an error of ONNX Runtime's. */
berth_status berth_host_check(OrtStatus *status);
#define ORT_TRY(call) BERTH_TRY(berth_host_check(call))

#endif

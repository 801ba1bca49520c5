/* ONNX Runtime's tables of functions, and how our errors become its statuses. */
#ifndef BERTH_ORT_API_H
#define BERTH_ORT_API_H

#include "base/status.h"

#include <onnxruntime_c_api.h>
#include <stdbool.h>

/* The oldest API that has all we need, whichever headers we are built with. */
enum { BERTH_ORT_API_VERSION = 24 };

extern const OrtApi *berth_ort;
extern const OrtEpApi *berth_ort_ep_api;
extern long berth_ort_host_api; /* the newest that it has */

/* Sets the three above, or says why the host is too old. */
OrtStatus *berth_ort_bind(const OrtApiBase *base);

OrtErrorCode berth_ort_error_code(berth_status status);

/* Carries berth_last_error(). */
static inline OrtStatus *berth_ort_error(berth_status status) {
    OrtStatus *error = berth_ort->CreateStatus(berth_ort_error_code(status), berth_last_error());
#ifdef __clang_analyzer__
    __builtin_assume(error != NULL);
#endif
    return error;
}

/* The same, but NULL for BERTH_OK. */
static inline OrtStatus *berth_ort_status(berth_status status) {
    return status == BERTH_OK ? NULL : berth_ort_error(status);
}

#define BERTH_ORT_FAIL(status, ...) berth_ort_error(BERTH_FAIL(status, __VA_ARGS__))

#define BERTH_ORT_TRY(call)             \
    do {                                \
        OrtStatus *ort_tried_ = (call); \
        if (ort_tried_)                 \
            return ort_tried_;          \
    } while (0)

/* Both accept a NULL logger. */
bool berth_ort_logs(const OrtLogger *logger, OrtLoggingLevel level);
BERTH_PRINTF(3, 4)
void berth_ort_log(const OrtLogger *logger, OrtLoggingLevel level, const char *format, ...);

#endif

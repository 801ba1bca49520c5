/* Each layer's time in ONNX Runtime's own profile, which API 25 opens to providers. */
#ifndef BERTH_ORT_PROFILE_H
#define BERTH_ORT_PROFILE_H

#include "ops/program.h"
#include "ort/api25.h"

/* OrtEp's CreateProfiler. */
OrtStatus *ORT_API_CALL berth_ort_profiler_create(OrtEp *ep, berth_ort_profiler_25 **result);

/* Whether the node that this thread is running is being profiled. */
bool berth_ort_profile_is_on(void);
/* Does nothing unless it is. */
void berth_ort_profile_layer(const berth_layer_report *layer);

#endif

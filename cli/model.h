/* A session of ONNX Runtime. The GStreamer element uses this too, so it prints nothing. */
#ifndef BERTH_CLI_MODEL_H
#define BERTH_CLI_MODEL_H

#include "runtime.h"
#include "serve/protocol.h"

typedef struct berth_cli_model {
    OrtSession *session;
    OrtMemoryInfo *host;
    berth_signature signature;
    const char **names; /* of the signature's tensors */
} berth_cli_model;

typedef struct berth_cli_model_desc {
    const char *path;
    const char *device;        /* NULL: ONNX Runtime's own CPU provider */
    OrtKeyValuePairs *options; /* the provider's, to which `threads` may be added */
    size_t threads;            /* 0: one for each core */
    bool rests;                /* its threads stop spinning when a run ends */
} berth_cli_model_desc;

/* Close it after a failure too. */
berth_status berth_cli_model_load(const berth_cli_runtime *runtime,
                                  const berth_cli_model_desc *desc, berth_cli_model *model);
void berth_cli_model_close(berth_cli_model *model);

/* A value on the tensor's own data. */
berth_status berth_cli_value_wrap(const berth_cli_model *model, const berth_tensor_info *tensor,
                                  OrtValue **value);
/* The reverse, for one of the model's outputs. */
berth_status berth_cli_value_view(const berth_cli_model *model, size_t output, OrtValue *value,
                                  berth_tensor_info *tensor);
/* Sets each to NULL. */
void berth_cli_values_release(OrtValue **values, size_t count);

/* `values` has the inputs and then the outputs. ONNX Runtime makes the outputs that are NULL. */
berth_status berth_cli_model_run(const berth_cli_model *model, OrtValue **values);

#endif

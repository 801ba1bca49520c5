/* Initializers that the application replaced with AddInitializer.
 *
 * ONNX Runtime shows a provider the model's own data, and swaps the application's in only after
 * Compile, and only where it lies on the device that reads it. No call reads them from the options.
 * But AddInitializer refuses a name that is taken, and a session whose outputs are initializers of
 * those names returns them. */
#ifndef BERTH_ORT_SUPPLIED_H
#define BERTH_ORT_SUPPLIED_H

#include "graph/graph.h"
#include "ort/api.h"

/* Starts zeroed, and is to be released also on failure. */
typedef struct berth_ort_supplied {
    size_t count;
    berth_value **values;
    const char **names;
    OrtValue **tensors;
} berth_ort_supplied;

/* Marks the graph's values that `options` replace, and lists the constants among them. */
OrtStatus *berth_ort_supplied_find(const OrtSessionOptions *options, berth_graph *graph,
                                   berth_ort_supplied *supplied);
/* Copies them. Fails if the options suit no other model, as with AddExternalInitializers. */
OrtStatus *berth_ort_supplied_fetch(const OrtSessionOptions *options, berth_ort_supplied *supplied);
/* Makes the constants borrow those copies. */
OrtStatus *berth_ort_supplied_apply(const berth_ort_supplied *supplied);
void berth_ort_supplied_release(berth_ort_supplied *supplied);

#endif

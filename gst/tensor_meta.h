/* Results for GStreamer's own tensor decoders. Before version 1.26 these calls add nothing. */
#ifndef BERTH_GST_TENSOR_META_H
#define BERTH_GST_TENSOR_META_H

#include "host/model.h"

#include <gst/gst.h>

typedef struct berth_gst_tensor_id {
    GQuark id;
    gboolean column_major;
    gboolean listed; /* in the group */
} berth_gst_tensor_id;

/* What a model's outputs are to a decoder. It starts as zeros. */
typedef struct berth_gst_tensor_ids {
    berth_gst_tensor_id *outputs;
    gchar *group; /* NULL: the caps say nothing of them */
} berth_gst_tensor_ids;

/* From the .modelinfo file beside the model. An output that has no id there keeps its name. */
berth_status berth_gst_tensor_ids_load(const char *model_path, const berth_signature *model,
                                       berth_gst_tensor_ids *ids);
void berth_gst_tensor_ids_clear(berth_gst_tensor_ids *ids);

/* Adds the outputs to writable caps, or takes them away. Decoders ask for this from version 1.28.
 */
void berth_gst_tensor_caps_update(const berth_gst_tensor_ids *ids, const berth_signature *model,
                                  gboolean adds, GstCaps *caps);

/* A GstTensorMeta, which shares the result's data. */
void berth_gst_tensor_meta_attach(const berth_gst_tensor_ids *ids, const berth_signature *model,
                                  const GstStructure *result, GstBuffer *buffer);

#endif

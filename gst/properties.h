/* The element's properties. The caller holds the object's lock. */
#ifndef BERTH_GST_PROPERTIES_H
#define BERTH_GST_PROPERTIES_H

#include "inference.h"

typedef enum berth_gst_property {
    BERTH_GST_MODEL = 1,
    BERTH_GST_DEVICE,
    BERTH_GST_PRECISION,
    BERTH_GST_OPTIONS,
    BERTH_GST_SESSION_CONFIG,
    BERTH_GST_THREADS,
    BERTH_GST_WORKERS,
    BERTH_GST_WIDTH,
    BERTH_GST_HEIGHT,
    BERTH_GST_CROP,
    BERTH_GST_FILTER,
    BERTH_GST_FIT,
    BERTH_GST_ORDER,
    BERTH_GST_LAYOUT,
    BERTH_GST_MEAN,
    BERTH_GST_STD,
    BERTH_GST_PAD,
    BERTH_GST_SCALE,
    BERTH_GST_ZERO_POINT,
    BERTH_GST_POST_MESSAGES,
    BERTH_GST_LATENCY,
    BERTH_GST_PROPERTY_COUNT,
} berth_gst_property;

typedef struct berth_gst_properties {
    GValue values[BERTH_GST_PROPERTY_COUNT];
} berth_gst_properties;

void berth_gst_properties_install(GObjectClass *class);
void berth_gst_properties_init(berth_gst_properties *properties);
void berth_gst_properties_clear(berth_gst_properties *properties);
/* Into one that was initialised. */
void berth_gst_properties_copy(const berth_gst_properties *from, berth_gst_properties *to);

/* It points into `properties`. */
berth_gst_model_settings berth_gst_properties_model(const berth_gst_properties *properties);
berth_status berth_gst_properties_frame(const berth_gst_properties *properties,
                                        berth_frame_desc *desc);

#endif

#include "properties.h"

#include "workers.h"

enum { MAX_THREADS = 1024, MOST_DEFAULT_WORKERS = 16 };

#define ALWAYS (G_PARAM_READWRITE | G_PARAM_STATIC_STRINGS)
/* Read when the model is loaded. */
#define AT_START (ALWAYS | GST_PARAM_MUTABLE_READY)
#define PER_FRAME (ALWAYS | GST_PARAM_MUTABLE_PLAYING)

static const GEnumValue precisions[] = {
    {0, "fp32 arithmetic", "exact"},
    {1, "16-bit products with wider sums", "fast"},
    {0},
};
static const GEnumValue filters[] = {
    {BERTH_FILTER_BILINEAR, "The four nearest samples, as in OpenCV", "bilinear"},
    {BERTH_FILTER_ANTIALIASED, "The mean of all the samples, as in Pillow", "antialiased"},
    {0},
};
static const GEnumValue fits[] = {
    {BERTH_FIT_STRETCH, "Fill the input", "stretch"},
    {BERTH_FIT_LETTERBOX, "Keep the proportions, and pad", "letterbox"},
    {0},
};
static const GEnumValue orders[] = {
    {BERTH_ORDER_RGB, "Red, green, blue", "rgb"},
    {BERTH_ORDER_BGR, "Blue, green, red", "bgr"},
    {BERTH_ORDER_GRAY, "One channel", "gray"},
    {0},
};
static const GEnumValue layouts[] = {
    {BERTH_NCHW, "Channels first", "nchw"},
    {BERTH_NHWC, "Channels last", "nhwc"},
    {0},
};

static GParamSpec *specs[BERTH_GST_PROPERTY_COUNT];

static GParamSpec *choice(const char *name, const char *nick, const char *blurb, const char *type,
                          const GEnumValue *values, GParamFlags flags) {
    return g_param_spec_enum(name, nick, blurb, g_enum_register_static(type, values), 0, flags);
}

static GParamSpec *per_channel(const char *name, const char *nick, const char *blurb) {
    GParamSpec *each = g_param_spec_double("channel", "Channel", "One channel's value", -G_MAXFLOAT,
                                           G_MAXFLOAT, 0, ALWAYS);
    return gst_param_spec_array(name, nick, blurb, each, PER_FRAME);
}

static GParamSpec *side(const char *name, const char *nick, const char *blurb) {
    return g_param_spec_uint(name, nick, blurb, 0, BERTH_FRAME_MAX_SIDE, 0, PER_FRAME);
}

void berth_gst_properties_install(GObjectClass *class) {
    specs[BERTH_GST_MODEL] = g_param_spec_string(
        "model", "Model", "An ONNX file whose one input is a picture", NULL, AT_START);
    specs[BERTH_GST_DEVICE] = g_param_spec_string(
        "device", "Device", "One of those that `berth devices` lists", "cpu", AT_START);
    specs[BERTH_GST_PRECISION] = choice("precision", "Precision", "The model's arithmetic",
                                        "GstBerthPrecision", precisions, AT_START);
    specs[BERTH_GST_OPTIONS] = g_param_spec_boxed(
        "options", "Options", "More of the provider's options, such as \"berth,cache_dir=packed\"",
        GST_TYPE_STRUCTURE, AT_START);
    specs[BERTH_GST_SESSION_CONFIG] = g_param_spec_boxed(
        "session-config", "Session config",
        "ONNX Runtime's config entries, such as \"ort,session.intra_op.allow_spinning=0\"",
        GST_TYPE_STRUCTURE, AT_START);
    specs[BERTH_GST_THREADS] = g_param_spec_uint(
        "threads", "Threads",
        "Threads for one frame (0 = one for each core, or 1 with several workers)", 0, MAX_THREADS,
        0, AT_START);
    specs[BERTH_GST_WORKERS] = g_param_spec_uint(
        "workers", "Workers",
        "Frames to work on at once; they stay in order (0 = for the most frames a second)", 0,
        BERTH_GST_MAX_WORKERS, 0, AT_START);
    specs[BERTH_GST_WIDTH] =
        side("width", "Width", "Of an input whose width is free (0 = the picture's own)");
    specs[BERTH_GST_HEIGHT] =
        side("height", "Height", "Of an input whose height is free (0 = the picture's own)");
    specs[BERTH_GST_CROP] = gst_param_spec_array(
        "crop", "Crop", "The part that the model sees, as <x,y,width,height> (empty = all)",
        g_param_spec_int("pixels", "Pixels", "A position or a length", G_MININT, G_MAXINT, 0,
                         ALWAYS),
        PER_FRAME);
    specs[BERTH_GST_FILTER] = choice("filter", "Filter", "How the picture is resized",
                                     "GstBerthFilter", filters, PER_FRAME);
    specs[BERTH_GST_FIT] = choice("fit", "Fit", "How a picture of other proportions is placed",
                                  "GstBerthFit", fits, PER_FRAME);
    specs[BERTH_GST_ORDER] =
        choice("order", "Order", "The input's channels", "GstBerthOrder", orders, PER_FRAME);
    specs[BERTH_GST_LAYOUT] = choice("layout", "Layout", "Of an input whose shape does not tell",
                                     "GstBerthLayout", layouts, PER_FRAME);
    specs[BERTH_GST_MEAN] = per_channel(
        "mean", "Mean", "Taken from a colour between 0 and 1: one value or three (empty = 0)");
    specs[BERTH_GST_STD] =
        per_channel("std", "Standard deviation", "Then divides it: one value or three (empty = 1)");
    specs[BERTH_GST_PAD] = per_channel(
        "pad", "Pad", "The letterbox's colour, between 0 and 1: one value or three (empty = 0)");
    specs[BERTH_GST_SCALE] = g_param_spec_float(
        "scale", "Scale", "Of a quantised input (0 = colours from 0 to 1 take its whole range)", 0,
        G_MAXFLOAT, 0, PER_FRAME);
    specs[BERTH_GST_ZERO_POINT] =
        g_param_spec_int("zero-point", "Zero point", "Of a quantised input that has a scale",
                         INT8_MIN, UINT8_MAX, 0, PER_FRAME);
    specs[BERTH_GST_POST_MESSAGES] = g_param_spec_boolean(
        "post-messages", "Post messages", "Post each result on the bus", FALSE, PER_FRAME);
    specs[BERTH_GST_LATENCY] = g_param_spec_uint64(
        "latency", "Latency", "Nanoseconds that a live pipeline allows for the work on a frame", 0,
        3600 * GST_SECOND, 0, PER_FRAME);
    g_object_class_install_properties(class, BERTH_GST_PROPERTY_COUNT, specs);
}

void berth_gst_properties_init(berth_gst_properties *properties) {
    *properties = (berth_gst_properties){0};
    for (int i = 1; i < BERTH_GST_PROPERTY_COUNT; i++)
        g_param_value_set_default(specs[i],
                                  g_value_init(&properties->values[i], specs[i]->value_type));
}

void berth_gst_properties_clear(berth_gst_properties *properties) {
    for (int i = 1; i < BERTH_GST_PROPERTY_COUNT; i++)
        g_value_unset(&properties->values[i]);
}

void berth_gst_properties_copy(const berth_gst_properties *from, berth_gst_properties *to) {
    for (int i = 1; i < BERTH_GST_PROPERTY_COUNT; i++)
        g_value_copy(&from->values[i], &to->values[i]);
}

/* Frames side by side are faster than threads on one frame, and no thread waits for another. A GPU
 * needs only one frame to be converted while another runs. */
static guint default_workers(const char *device, guint threads) {
    if (threads > 0)
        return 1;
    return MIN(g_get_num_processors(),
               !device || g_str_has_prefix(device, "cpu") ? MOST_DEFAULT_WORKERS : 2U);
}

berth_gst_model_settings berth_gst_properties_model(const berth_gst_properties *properties) {
    const GValue *values = properties->values;
    guint threads = g_value_get_uint(&values[BERTH_GST_THREADS]);
    guint workers = g_value_get_uint(&values[BERTH_GST_WORKERS]);
    const gchar *device = g_value_get_string(&values[BERTH_GST_DEVICE]);
    workers = workers ? workers : default_workers(device, threads);
    return (berth_gst_model_settings){
        .path = g_value_get_string(&values[BERTH_GST_MODEL]),
        .device = device,
        .precision = precisions[g_value_get_enum(&values[BERTH_GST_PRECISION])].value_nick,
        .options = g_value_get_boxed(&values[BERTH_GST_OPTIONS]),
        .session_config = g_value_get_boxed(&values[BERTH_GST_SESSION_CONFIG]),
        .threads = threads == 0 && workers > 1 ? 1 : threads,
        .workers = workers,
    };
}

static berth_status read_channels(const GValue *values, berth_gst_property which, float otherwise,
                                  float channels[3]) {
    guint count = gst_value_array_get_size(&values[which]);
    if (count == 2 || count > 3)
        return BERTH_FAIL(BERTH_INVALID_ARGUMENT, "%s has %u values, not one or three",
                          specs[which]->name, count);
    for (guint c = 0; c < 3; c++)
        channels[c] =
            count ? (float)g_value_get_double(gst_value_array_get_value(&values[which], c % count))
                  : otherwise;
    return BERTH_OK;
}

static berth_status read_crop(const GValue *array, berth_rectangle *crop) {
    guint count = gst_value_array_get_size(array);
    if (count != 0 && count != 4)
        return BERTH_FAIL(BERTH_INVALID_ARGUMENT, "crop has %u values, not x, y, width and height",
                          count);
    gint pixels[4] = {0};
    for (guint i = 0; i < count; i++)
        if ((pixels[i] = g_value_get_int(gst_value_array_get_value(array, i))) < 0)
            return BERTH_FAIL(BERTH_INVALID_ARGUMENT, "crop has the negative value %d", pixels[i]);
    *crop = (berth_rectangle){pixels[0], pixels[1], (uint32_t)pixels[2], (uint32_t)pixels[3]};
    return BERTH_OK;
}

berth_status berth_gst_properties_frame(const berth_gst_properties *properties,
                                        berth_frame_desc *desc) {
    const GValue *values = properties->values;
    *desc = (berth_frame_desc){
        .struct_size = sizeof *desc,
        .width = g_value_get_uint(&values[BERTH_GST_WIDTH]),
        .height = g_value_get_uint(&values[BERTH_GST_HEIGHT]),
        .filter = g_value_get_enum(&values[BERTH_GST_FILTER]),
        .fit = g_value_get_enum(&values[BERTH_GST_FIT]),
        .order = g_value_get_enum(&values[BERTH_GST_ORDER]),
        .layout = g_value_get_enum(&values[BERTH_GST_LAYOUT]),
        .scale = g_value_get_float(&values[BERTH_GST_SCALE]),
        .zero_point = g_value_get_int(&values[BERTH_GST_ZERO_POINT]),
    };
    BERTH_TRY(read_channels(values, BERTH_GST_MEAN, 0, desc->mean));
    BERTH_TRY(read_channels(values, BERTH_GST_STD, 1, desc->std));
    BERTH_TRY(read_channels(values, BERTH_GST_PAD, 0, desc->pad));
    if (desc->std[0] == 0 || desc->std[1] == 0 || desc->std[2] == 0)
        return BERTH_FAIL(BERTH_INVALID_ARGUMENT, "std has a 0, by which nothing can be divided");
    return read_crop(&values[BERTH_GST_CROP], &desc->crop);
}

/* The element berthinfer, and the GStreamer plugin that holds it. */
#include "frame.h"
#include "properties.h"
#include "result.h"
#include "workers.h"

#include <gst/base/gstbasetransform.h>

#include <errno.h>
#include <unistd.h>

GST_DEBUG_CATEGORY(berth_gst_debug);

#define CAPS                               \
    GST_VIDEO_CAPS_MAKE(BERTH_GST_FORMATS) \
    ";" GST_VIDEO_CAPS_MAKE_WITH_FEATURES("memory:DMABuf", BERTH_GST_FORMATS)

/* With berth_last_error() as its text, in which a path or a model's names need not be UTF-8. */
#define POST_ERROR(self, domain, code)                                                           \
    gst_element_message_full(                                                                    \
        GST_ELEMENT(self), GST_MESSAGE_ERROR, GST_##domain##_ERROR, GST_##domain##_ERROR_##code, \
        g_utf8_make_valid(berth_last_error(), -1), NULL, __FILE__, GST_FUNCTION, __LINE__)

G_DECLARE_FINAL_TYPE(GstBerthInfer, gst_berth_infer, GST, BERTH_INFER, GstBaseTransform)

struct _GstBerthInfer {
    GstBaseTransform parent;

    /* Under the object's lock. */
    berth_gst_properties properties;
    gboolean started, interrupted;

    /* These change only while no frame is under way. */
    berth_gst_session session;
    GstVideoInfo video;
    berth_gst_workers *workers; /* NULL: the streaming thread does the work */

    berth_gst_bindings bindings[BERTH_GST_MAX_WORKERS];
    gboolean dropped_last;
};

G_DEFINE_TYPE(GstBerthInfer, gst_berth_infer, GST_TYPE_BASE_TRANSFORM)
#define PARENT GST_BASE_TRANSFORM_CLASS(gst_berth_infer_parent_class)

/* NULL after a failure, whose cause stays with this thread. */
static GstStructure *infer(gpointer element, guint worker, GstBuffer *buffer) {
    GstBerthInfer *self = element;
    berth_frame_desc desc;
    GST_OBJECT_LOCK(self);
    berth_status status = berth_gst_properties_frame(&self->properties, &desc);
    GST_OBJECT_UNLOCK(self);
    GstStructure *result = NULL;
    if (status == BERTH_OK)
        (void)berth_gst_infer(&self->session, &self->bindings[worker], &self->video, buffer, desc,
                              &result);
    return result;
}

/* Takes what infer() gave. */
static GstFlowReturn publish(GstBerthInfer *self, GstBuffer *buffer, GstStructure *result) {
    GST_OBJECT_LOCK(self);
    gboolean interrupted = self->interrupted;
    gboolean posts = g_value_get_boolean(&self->properties.values[BERTH_GST_POST_MESSAGES]);
    GST_OBJECT_UNLOCK(self);
    if (interrupted) {
        gst_clear_structure(&result);
        return GST_FLOW_FLUSHING;
    }
    if (!result) {
        POST_ERROR(self, STREAM, FAILED);
        return GST_FLOW_ERROR;
    }
    GstElement *element = GST_ELEMENT(self);
    berth_gst_result_set_times(result, &self->parent.segment, buffer);
    if (posts)
        gst_element_post_message(element,
                                 berth_gst_result_message(result, &self->session.model, element));
    berth_gst_tensor_meta_attach(&self->session.ids, &self->session.model.signature, result,
                                 buffer);
    berth_gst_result_attach(result, element, buffer);
    return GST_FLOW_OK;
}

static GstFlowReturn transform_ip(GstBaseTransform *base, GstBuffer *buffer) {
    return publish(GST_BERTH_INFER(base), buffer, infer(base, 0, buffer));
}

static GstFlowReturn pass_on(gpointer element, GstBuffer *buffer, GstStructure *result,
                             gboolean wanted) {
    GstFlowReturn flow = GST_FLOW_FLUSHING;
    if (wanted)
        flow = publish(element, buffer, result);
    else
        gst_clear_structure(&result);
    if (flow == GST_FLOW_OK)
        return gst_pad_push(GST_BASE_TRANSFORM_SRC_PAD(element), buffer);
    gst_buffer_unref(buffer);
    return flow;
}

static GstFlowReturn submit_input_buffer(GstBaseTransform *base, gboolean discont,
                                         GstBuffer *buffer) {
    GstFlowReturn flow = PARENT->submit_input_buffer(base, discont, buffer);
    GST_BERTH_INFER(base)->dropped_last |= flow == GST_BASE_TRANSFORM_FLOW_DROPPED;
    return flow;
}

static GstFlowReturn generate_output(GstBaseTransform *base, GstBuffer **output) {
    GstBerthInfer *self = GST_BERTH_INFER(base);
    if (!self->workers || !base->queued_buf)
        return PARENT->generate_output(base, output);
    /* The base class marks gaps and keeps the position only for buffers that it pushes itself. */
    GstBuffer *buffer = gst_buffer_make_writable(g_steal_pointer(&base->queued_buf));
    if (self->dropped_last)
        GST_BUFFER_FLAG_SET(buffer, GST_BUFFER_FLAG_DISCONT);
    self->dropped_last = FALSE;
    if (base->segment.format == GST_FORMAT_TIME && GST_BUFFER_PTS_IS_VALID(buffer))
        base->segment.position = GST_BUFFER_PTS(buffer);
    return berth_gst_workers_submit(self->workers, buffer);
}

static void interrupt(GstBerthInfer *self, gboolean interrupted) {
    GST_OBJECT_LOCK(self);
    self->interrupted = interrupted;
    if (self->started)
        berth_gst_session_interrupt(&self->session, interrupted);
    GST_OBJECT_UNLOCK(self);
}

static gboolean sink_event(GstBaseTransform *base, GstEvent *event) {
    GstBerthInfer *self = GST_BERTH_INFER(base);
    GstEventType type = GST_EVENT_TYPE(event);
    if (GST_EVENT_IS_SERIALIZED(event) && self->workers) {
        GstFlowReturn flow = berth_gst_workers_drain(self->workers);
        /* No later frame will tell upstream, which would otherwise post this. */
        if (type == GST_EVENT_EOS &&
            (flow == GST_FLOW_NOT_LINKED || (flow < GST_FLOW_EOS && flow != GST_FLOW_ERROR)))
            GST_ELEMENT_FLOW_ERROR(self, flow);
        if (type == GST_EVENT_FLUSH_STOP || type == GST_EVENT_STREAM_START)
            berth_gst_workers_resume(self->workers);
    }
    if (type == GST_EVENT_FLUSH_START || type == GST_EVENT_FLUSH_STOP)
        interrupt(self, type == GST_EVENT_FLUSH_START);
    return PARENT->sink_event(base, event);
}

static void add_latency(GstBerthInfer *self, GstQuery *query) {
    GST_OBJECT_LOCK(self);
    GstClockTime ours = g_value_get_uint64(&self->properties.values[BERTH_GST_LATENCY]);
    GST_OBJECT_UNLOCK(self);
    gboolean live = FALSE;
    GstClockTime least = 0;
    GstClockTime most = 0;
    gst_query_parse_latency(query, &live, &least, &most);
    gst_query_set_latency(query, live, least + ours,
                          GST_CLOCK_TIME_IS_VALID(most) ? most + ours : most);
}

static gboolean answer(GstBaseTransform *base, GstPadDirection direction, GstQuery *query) {
    GstBerthInfer *self = GST_BERTH_INFER(base);
    if (GST_QUERY_TYPE(query) == GST_QUERY_SCHEDULING) {
        gst_query_add_scheduling_mode(query, GST_PAD_MODE_PUSH);
        return TRUE;
    }
    if (direction == GST_PAD_SINK && GST_QUERY_IS_SERIALIZED(query) && self->workers)
        berth_gst_workers_drain(self->workers);
    if (!PARENT->query(base, direction, query))
        return FALSE;
    if (direction == GST_PAD_SRC && GST_QUERY_TYPE(query) == GST_QUERY_LATENCY)
        add_latency(self, query);
    return TRUE;
}

static GstCaps *transform_caps(GstBaseTransform *base, GstPadDirection direction, GstCaps *caps,
                               GstCaps *filter) {
    GstBerthInfer *self = GST_BERTH_INFER(base);
    g_autoptr(GstCaps) other = gst_caps_copy(caps);
    GST_OBJECT_LOCK(self);
    if (self->started)
        berth_gst_tensor_caps_update(&self->session.ids, &self->session.model.signature,
                                     direction == GST_PAD_SINK, other);
    GST_OBJECT_UNLOCK(self);
    return filter ? gst_caps_intersect_full(filter, other, GST_CAPS_INTERSECT_FIRST)
                  : g_steal_pointer(&other);
}

static gboolean set_caps(GstBaseTransform *base, GstCaps *caps, GstCaps *output) {
    (void)output;
    GstBerthInfer *self = GST_BERTH_INFER(base);
    /* Downstream's wish to reconfigure also leads here, between two frames. */
    if (self->workers)
        berth_gst_workers_drain(self->workers);
    GstVideoInfo video;
    if (berth_gst_frame_read_caps(caps, &video) != BERTH_OK) {
        POST_ERROR(self, STREAM, FORMAT);
        return FALSE;
    }
    self->video = video;
    return TRUE;
}

static gboolean stop(GstBaseTransform *base) {
    GstBerthInfer *self = GST_BERTH_INFER(base);
    g_clear_pointer(&self->workers, berth_gst_workers_free);
    GST_OBJECT_LOCK(self);
    self->started = FALSE;
    GST_OBJECT_UNLOCK(self);
    for (guint i = 0; i < BERTH_GST_MAX_WORKERS; i++)
        berth_gst_bindings_clear(&self->bindings[i]);
    berth_gst_session_close(&self->session);
    return TRUE;
}

static gboolean open_model(GstBerthInfer *self, const berth_gst_properties *properties) {
    berth_gst_model_settings settings = berth_gst_properties_model(properties);
    berth_gst_steps steps = {infer, pass_on, self};
    if (!settings.path) {
        berth_set_error("the model property is not set");
        POST_ERROR(self, RESOURCE, NOT_FOUND);
    } else if (access(settings.path, R_OK) != 0) {
        berth_set_error("cannot read the model \"%s\": %s", settings.path, g_strerror(errno));
        POST_ERROR(self, RESOURCE, NOT_FOUND);
    } else if (berth_gst_properties_frame(properties, &(berth_frame_desc){0}) != BERTH_OK) {
        POST_ERROR(self, LIBRARY, SETTINGS);
    } else if (berth_gst_session_start(&self->session) != BERTH_OK) {
        POST_ERROR(self, LIBRARY, INIT);
    } else if (berth_gst_session_load(&self->session, &settings) != BERTH_OK) {
        POST_ERROR(self, RESOURCE, OPEN_READ);
    } else if (settings.workers > 1 &&
               berth_gst_workers_new(settings.workers, steps, &self->workers) != BERTH_OK) {
        POST_ERROR(self, CORE, THREAD);
    } else {
        return TRUE;
    }
    return FALSE;
}

static gboolean start(GstBaseTransform *base) {
    GstBerthInfer *self = GST_BERTH_INFER(base);
    /* A copy, since loading takes too long to hold the lock for. */
    berth_gst_properties properties;
    berth_gst_properties_init(&properties);
    GST_OBJECT_LOCK(self);
    berth_gst_properties_copy(&self->properties, &properties);
    GST_OBJECT_UNLOCK(self);
    gboolean opened = open_model(self, &properties);
    berth_gst_properties_clear(&properties);
    if (!opened)
        stop(base);
    GST_OBJECT_LOCK(self);
    self->started = opened;
    self->interrupted = self->dropped_last = FALSE;
    GST_OBJECT_UNLOCK(self);
    return opened;
}

static GstStateChangeReturn change_state(GstElement *element, GstStateChange change) {
    if (change == GST_STATE_CHANGE_PAUSED_TO_READY)
        interrupt(GST_BERTH_INFER(element), TRUE);
    return GST_ELEMENT_CLASS(PARENT)->change_state(element, change);
}

static void set_property(GObject *object, guint id, const GValue *value, GParamSpec *spec) {
    (void)spec;
    GST_OBJECT_LOCK(object);
    g_value_copy(value, &GST_BERTH_INFER(object)->properties.values[id]);
    GST_OBJECT_UNLOCK(object);
    if (id == BERTH_GST_LATENCY)
        gst_element_post_message(GST_ELEMENT(object), gst_message_new_latency(GST_OBJECT(object)));
}

static void get_property(GObject *object, guint id, GValue *value, GParamSpec *spec) {
    (void)spec;
    GST_OBJECT_LOCK(object);
    g_value_copy(&GST_BERTH_INFER(object)->properties.values[id], value);
    GST_OBJECT_UNLOCK(object);
}

static void finalize(GObject *object) {
    berth_gst_properties_clear(&GST_BERTH_INFER(object)->properties);
    G_OBJECT_CLASS(PARENT)->finalize(object);
}

static void gst_berth_infer_init(GstBerthInfer *self) {
    berth_gst_properties_init(&self->properties);
    gst_base_transform_set_qos_enabled(&self->parent, TRUE);
    /* A frame that stands for a gap keeps its flag. */
    gst_base_transform_set_gap_aware(&self->parent, TRUE);
}

static void gst_berth_infer_class_init(GstBerthInferClass *class) {
    GObjectClass *object = G_OBJECT_CLASS(class);
    object->set_property = set_property;
    object->get_property = get_property;
    object->finalize = finalize;
    berth_gst_properties_install(object);

    GstElementClass *element = GST_ELEMENT_CLASS(class);
    element->change_state = change_state;
    gst_element_class_set_static_metadata(
        element, "Berth inference", "Filter/Analyzer/Video",
        "Runs an ONNX model on each frame, and attaches the outputs to it", "The Berth authors");
    static GstStaticPadTemplate pads[] = {
        GST_STATIC_PAD_TEMPLATE("sink", GST_PAD_SINK, GST_PAD_ALWAYS, GST_STATIC_CAPS(CAPS)),
        GST_STATIC_PAD_TEMPLATE("src", GST_PAD_SRC, GST_PAD_ALWAYS, GST_STATIC_CAPS(CAPS)),
    };
    gst_element_class_add_static_pad_template(element, &pads[0]);
    gst_element_class_add_static_pad_template(element, &pads[1]);

    GstBaseTransformClass *transform = GST_BASE_TRANSFORM_CLASS(class);
    transform->start = start;
    transform->stop = stop;
    transform->transform_caps = transform_caps;
    transform->set_caps = set_caps;
    transform->sink_event = sink_event;
    transform->query = answer;
    transform->submit_input_buffer = submit_input_buffer;
    transform->generate_output = generate_output;
    transform->transform_ip = transform_ip;
}

static gboolean plugin_init(GstPlugin *plugin) {
    GST_DEBUG_CATEGORY_INIT(berth_gst_debug, "berthinfer", 0, "Berth inference");
    berth_gst_meta_register();
    return gst_element_register(plugin, "berthinfer", GST_RANK_NONE, gst_berth_infer_get_type());
}

#define PACKAGE "berth"
GST_PLUGIN_DEFINE(GST_VERSION_MAJOR, GST_VERSION_MINOR, berth, "ONNX models on video frames",
                  plugin_init, BERTH_VERSION, "MIT/X11", "Berth", "Unknown package origin")

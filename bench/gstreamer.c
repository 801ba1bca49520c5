/* The application on both sides of the GStreamer benchmark.
 *
 *   FRAME COUNT PIPELINE OUTPUT                        reads the results of a berthinfer "infer"
 *   FRAME COUNT PIPELINE MODEL WORKERS THREADS SPIN    runs ONNX Runtime's CPU provider itself
 *
 * The pipeline has an appsrc "source", which is fed the raw frame in the file FRAME, and an appsink
 * "sink". Writes floats: the seconds per frame, and then the last frame's scores. */
#include "host/model.h"

#include <berth/gst.h>
#include <gst/app/app.h>
#include <gst/video/video.h>

#include <stdio.h>
#include <stdlib.h>

#define REQUIRE(condition) ((condition) ? (void)0 : give_up(#condition))
#define CHECK(call) ((call) == BERTH_OK ? (void)0 : give_up(berth_last_error()))

/* As in a decoder's pool, the frames take turns and do not stay in the cache. */
enum { POOL = 16, WARM_UP = 16, CLASSES = 1000, MAX_WORKERS = 64 };

static const float mean[] = {0.485F, 0.456F, 0.406F};
static const float deviation[] = {0.229F, 0.224F, 0.225F};

static struct {
    GstBuffer *pool[POOL];
    int fed, total;
    GstAppSink *sink;
    berth_host_model model;
    GMutex lock;
    int done, best;
    gint64 start, end;
    float scores[CLASSES];
} state;

static _Noreturn void give_up(const char *why) {
    (void)fprintf(stderr, "%s\n", why);
    _Exit(EXIT_FAILURE);
}

static int number(const char *text) {
    return (int)strtol(text, NULL, 10);
}

static void feed(GstAppSrc *source, guint wanted, gpointer unused) {
    (void)wanted;
    (void)unused;
    if (state.fed == state.total)
        gst_app_src_end_of_stream(source);
    else
        gst_app_src_push_buffer(source, gst_buffer_copy(state.pool[state.fed++ % POOL]));
}

static void take_scores(const float *scores) {
    g_mutex_lock(&state.lock);
    memcpy(state.scores, scores, sizeof state.scores);
    for (int i = 0; i < CLASSES; i++)
        state.best = scores[i] > scores[state.best] ? i : state.best;
    state.end = g_get_monotonic_time();
    if (++state.done == WARM_UP)
        state.start = state.end;
    g_mutex_unlock(&state.lock);
}

static void read_results(const char *output) {
    for (GstSample *sample; (sample = gst_app_sink_pull_sample(state.sink));) {
        const GstStructure *result =
            berth_gst_buffer_result(gst_sample_get_buffer(sample), "infer");
        berth_gst_tensor tensor;
        GstMapInfo map;
        REQUIRE(berth_gst_result_output(result, output, &tensor));
        REQUIRE(gst_buffer_map(tensor.data, &map, GST_MAP_READ) && map.size == sizeof state.scores);
        take_scores((const float *)map.data);
        gst_buffer_unmap(tensor.data, &map);
        gst_sample_unref(sample);
    }
}

/* Inlined for each step, so that the compiler vectorises it. */
static inline void normalise_row(const uint8_t *restrict from, int step, int width, int channel,
                                 float *restrict to) {
    float scale = 1 / (255 * deviation[channel]);
    float bias = -mean[channel] / deviation[channel];
    for (int x = 0; x < width; x++)
        to[x] = (float)from[x * step] * scale + bias;
}

static void normalise(GstSample *sample, float *to) {
    GstVideoInfo video;
    GstVideoFrame frame;
    REQUIRE(gst_video_info_from_caps(&video, gst_sample_get_caps(sample)));
    REQUIRE(gst_video_frame_map(&frame, &video, gst_sample_get_buffer(sample), GST_MAP_READ));
    for (int c = 0; c < 3; c++) {
        const uint8_t *row = GST_VIDEO_FRAME_COMP_DATA(&frame, c);
        int step = GST_VIDEO_FRAME_COMP_PSTRIDE(&frame, c);
        for (int y = 0; y < video.height; y++) {
            if (step == 1)
                normalise_row(row, 1, video.width, c, to);
            else if (step == 3)
                normalise_row(row, 3, video.width, c, to);
            else
                normalise_row(row, 4, video.width, c, to);
            row += GST_VIDEO_FRAME_COMP_STRIDE(&frame, c);
            to += video.width;
        }
    }
    gst_video_frame_unmap(&frame);
}

static gpointer run_stock(gpointer unused) {
    berth_tensor_info tensors[2];
    OrtValue *values[2];
    for (int i = 0; i < 2; i++) {
        tensors[i] = state.model.signature.tensors[i];
        tensors[i].size = berth_shape_bytes(&tensors[i]);
        tensors[i].data = g_malloc(tensors[i].size);
        CHECK(berth_host_value_wrap(&state.model, &tensors[i], &values[i]));
    }
    REQUIRE(tensors[1].size == sizeof state.scores);
    for (GstSample *sample; (sample = gst_app_sink_pull_sample(state.sink));) {
        normalise(sample, tensors[0].data);
        gst_sample_unref(sample);
        CHECK(berth_host_model_run(&state.model, values));
        take_scores(tensors[1].data);
    }
    berth_host_values_release(values, 2);
    g_free(tensors[0].data);
    g_free(tensors[1].data);
    return unused;
}

static void show_message(OrtLoggingLevel level, const char *message) {
    (void)level;
    g_printerr("%s\n", message);
}

static void run_peer(char **arguments) {
    berth_host_runtime runtime;
    berth_host_runtime_desc found = {NULL, "ONNXRUNTIME_ROOT", show_message,
                                     ORT_LOGGING_LEVEL_WARNING};
    berth_host_model_desc desc = {.path = arguments[0],
                                  .threads = number(arguments[2]),
                                  .stops_spinning = !number(arguments[3])};
    CHECK(berth_host_runtime_start(&found, &runtime));
    CHECK(berth_host_model_load(&runtime, &desc, &state.model));
    int count = number(arguments[1]);
    GThread *workers[MAX_WORKERS];
    REQUIRE(count <= MAX_WORKERS);
    for (int i = 0; i < count; i++)
        workers[i] = g_thread_new("peer", run_stock, NULL);
    for (int i = 0; i < count; i++)
        g_thread_join(workers[i]);
    berth_host_model_close(&state.model);
    berth_host_runtime_close(&runtime);
}

static GstBusSyncReply end_on_error(GstBus *bus, GstMessage *message, gpointer unused) {
    (void)bus;
    (void)unused;
    if (GST_MESSAGE_TYPE(message) == GST_MESSAGE_ERROR)
        give_up(gst_structure_to_string(gst_message_get_structure(message)));
    return GST_BUS_PASS;
}

int main(int argc, char **argv) {
    gst_init(NULL, NULL);
    REQUIRE(argc == 5 || argc == 8);
    g_autofree gchar *frame = NULL;
    gsize size = 0;
    REQUIRE(g_file_get_contents(argv[1], &frame, &size, NULL));
    for (int i = 0; i < POOL; i++)
        state.pool[i] = gst_buffer_new_memdup(frame, size);
    state.total = WARM_UP + number(argv[2]);

    GError *error = NULL;
    GstElement *pipeline = gst_parse_launch(argv[3], &error);
    if (error)
        give_up(error->message);
    gst_bus_set_sync_handler(GST_ELEMENT_BUS(pipeline), end_on_error, NULL, NULL);
    state.sink = GST_APP_SINK(gst_bin_get_by_name(GST_BIN(pipeline), "sink"));
    gst_app_src_set_callbacks(GST_APP_SRC(gst_bin_get_by_name(GST_BIN(pipeline), "source")),
                              &(GstAppSrcCallbacks){.need_data = feed}, NULL, NULL);
    gst_element_set_state(pipeline, GST_STATE_PLAYING);
    if (argc == 5)
        read_results(argv[4]);
    else
        run_peer(argv + 4);
    gst_element_set_state(pipeline, GST_STATE_NULL);

    REQUIRE(state.done == state.total);
    float seconds = (float)(state.end - state.start) / 1e6F / (float)(state.total - WARM_UP);
    REQUIRE(fwrite(&seconds, sizeof seconds, 1, stdout) == 1);
    REQUIRE(fwrite(state.scores, sizeof state.scores, 1, stdout) == 1);
    return EXIT_SUCCESS;
}

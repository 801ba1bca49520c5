/* An application that starts and stops a pipeline in every way, for LeakSanitizer to watch.
 *
 *   MODEL OUTPUT WORKERS    writes that output of the last frame, read after the pipeline has gone
 */
#include <berth/gst.h>

#include <stdio.h>

enum { FRAMES = 12 };

static GstBuffer *last_frame;

static void keep(GstElement *sink, GstBuffer *buffer, GstPad *pad, gpointer unused) {
    (void)sink;
    (void)pad;
    (void)unused;
    gst_buffer_replace(&last_frame, buffer);
}

static void reach(GstElement *pipeline, GstState state) {
    gst_element_set_state(pipeline, state);
    g_assert_cmpint(gst_element_get_state(pipeline, NULL, NULL, 60 * GST_SECOND), ==,
                    GST_STATE_CHANGE_SUCCESS);
}

/* Returns how many results were posted. */
static int play_until(GstElement *pipeline, GstMessageType end) {
    gst_element_set_state(pipeline, GST_STATE_PLAYING);
    GstMessageType wanted = GST_MESSAGE_ELEMENT | GST_MESSAGE_EOS | GST_MESSAGE_ERROR;
    for (int results = 0;; results++) {
        g_autoptr(GstMessage) message =
            gst_bus_timed_pop_filtered(GST_ELEMENT_BUS(pipeline), 60 * GST_SECOND, wanted);
        g_assert_nonnull(message);
        if (berth_gst_message_result(message))
            continue;
        g_assert_cmpint(GST_MESSAGE_TYPE(message), ==, end);
        gst_element_set_state(pipeline, GST_STATE_NULL);
        return results;
    }
}

static void exercise(GstElement *pipeline, GstElement *infer, const char *model) {
    reach(pipeline, GST_STATE_PAUSED);
    for (int i = 0; i < 3; i++) {
        g_assert_true(gst_element_seek_simple(pipeline, GST_FORMAT_TIME, GST_SEEK_FLAG_FLUSH, 0));
        reach(pipeline, GST_STATE_PAUSED);
    }
    reach(pipeline, GST_STATE_READY);
    reach(pipeline, GST_STATE_PLAYING);
    reach(pipeline, GST_STATE_NULL);

    g_object_set(infer, "model", "/dev/null", NULL);
    play_until(pipeline, GST_MESSAGE_ERROR);
    g_object_set(infer, "model", model, NULL);
    gst_util_set_object_arg(G_OBJECT(infer), "crop", "<0,0,9999,9999>");
    play_until(pipeline, GST_MESSAGE_ERROR);
    gst_util_set_object_arg(G_OBJECT(infer), "crop", "<>");
    g_assert_cmpint(play_until(pipeline, GST_MESSAGE_EOS), ==, FRAMES);
}

int main(int argc, char **argv) {
    g_assert_cmpint(argc, ==, 4);
    gst_init(NULL, NULL);
    g_autofree gchar *description = g_strdup_printf(
        "videotestsrc pattern=white num-buffers=%d ! video/x-raw,format=RGB ! berthinfer "
        "name=infer "
        "model=%s workers=%s post-messages=true ! fakesink name=sink signal-handoffs=true",
        FRAMES, argv[1], argv[3]);
    GstElement *pipeline = gst_parse_launch(description, NULL);
    GstElement *infer = gst_bin_get_by_name(GST_BIN(pipeline), "infer");
    GstElement *sink = gst_bin_get_by_name(GST_BIN(pipeline), "sink");
    g_signal_connect(sink, "handoff", G_CALLBACK(keep), NULL);
    exercise(pipeline, infer, argv[1]);
    gst_object_unref(sink);
    gst_object_unref(infer);
    gst_object_unref(pipeline);

    berth_gst_tensor tensor;
    const GstStructure *result = berth_gst_buffer_result(last_frame, "infer");
    /* The model takes 32x24, of a frame of 320x240. */
    float box[] = {1, 2, 32, 12};
    berth_gst_result_map_back(result, box, 2);
    g_assert_true(box[0] == 10 && box[1] == 20 && box[2] == 320 && box[3] == 120);
    g_assert_null(berth_gst_buffer_result(last_frame, "another"));
    g_assert_false(berth_gst_result_output(result, "another", &tensor));
    g_assert_true(berth_gst_result_output(result, argv[2], &tensor));
    g_assert_cmpstr(tensor.type, ==, "float32");
    size_t count = 1;
    for (guint i = 0; i < tensor.rank; i++)
        count *= (size_t)tensor.dims[i];
    GstMapInfo map;
    g_assert_true(gst_buffer_map(tensor.data, &map, GST_MAP_READ));
    g_assert_cmpuint(map.size, ==, count * sizeof(float));
    g_assert_cmpuint(fwrite(map.data, sizeof(float), count, stdout), ==, count);
    gst_buffer_unmap(tensor.data, &map);
    gst_clear_buffer(&last_frame);
    gst_deinit();
    return 0;
}

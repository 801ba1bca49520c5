/* Prints what a stock tensor decoder attached to each frame.
 *
 *   PIPELINE    up to and including the decoder
 */
#include <gst/analytics/analytics.h>

static void print_findings(GstBuffer *buffer) {
    GstAnalyticsRelationMeta *meta = gst_buffer_get_analytics_relation_meta(buffer);
    gpointer state = NULL;
    GstAnalyticsMtd found;
    while (meta &&
           gst_analytics_relation_meta_iterate(meta, &state, GST_ANALYTICS_MTD_TYPE_ANY, &found)) {
        gint box[4] = {0};
        GstAnalyticsMtdType type = gst_analytics_mtd_get_mtd_type(&found);
        if (type == gst_analytics_cls_mtd_get_mtd_type())
            g_print("%s\n", g_quark_to_string(gst_analytics_cls_mtd_get_quark(&found, 0)));
        else if (type == gst_analytics_od_mtd_get_mtd_type() &&
                 gst_analytics_od_mtd_get_location(&found, box, box + 1, box + 2, box + 3, NULL))
            g_print("%s %d %d %d %d\n",
                    g_quark_to_string(gst_analytics_od_mtd_get_obj_type(&found)), box[0], box[1],
                    box[2], box[3]);
    }
}

int main(int argc, char **argv) {
    g_assert_cmpint(argc, ==, 2);
    gst_init(NULL, NULL);
    g_autofree gchar *description = g_strconcat(argv[1], " ! appsink name=sink sync=false", NULL);
    g_autoptr(GstElement) pipeline = gst_parse_launch(description, NULL);
    g_autoptr(GstElement) sink = gst_bin_get_by_name(GST_BIN(pipeline), "sink");
    gst_element_set_state(pipeline, GST_STATE_PLAYING);
    for (;;) {
        g_autoptr(GstSample) sample = NULL;
        g_signal_emit_by_name(sink, "try-pull-sample", 20 * GST_SECOND, &sample);
        if (!sample)
            break;
        print_findings(gst_sample_get_buffer(sample));
    }
    gst_element_set_state(pipeline, GST_STATE_NULL);
    return 0;
}

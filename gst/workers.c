#include "workers.h"

typedef struct worker {
    berth_gst_workers *all;
    GThread *thread;
    GCond woken;
    GstBuffer *buffer; /* NULL while it is idle */
} worker;

/* Frame n goes to worker n % count, so their turns simply go round. */
struct berth_gst_workers {
    berth_gst_steps steps;
    GMutex lock;
    GCond finished_one;
    guint64 submitted, finished;
    GstFlowReturn flow;
    gboolean reported, ending;
    guint count;
    worker each[];
};

/* After the others, such as NOT_LINKED, upstream may well go on. */
static gboolean stops_stream(GstFlowReturn flow) {
    return flow == GST_FLOW_FLUSHING || flow < GST_FLOW_EOS;
}

static gpointer serve(gpointer data) {
    worker *self = data;
    berth_gst_workers *all = self->all;
    guint index = (guint)(self - all->each);
    g_mutex_lock(&all->lock);
    while (TRUE) {
        while (!self->buffer && !all->ending)
            g_cond_wait(&self->woken, &all->lock);
        if (!self->buffer)
            break;
        g_mutex_unlock(&all->lock);
        GstStructure *result = all->steps.work(all->steps.owner, index, self->buffer);
        g_mutex_lock(&all->lock);
        while (all->finished % all->count != index)
            g_cond_wait(&self->woken, &all->lock);
        gboolean wanted = !stops_stream(all->flow);
        g_mutex_unlock(&all->lock);
        GstFlowReturn flow = all->steps.finish(all->steps.owner, self->buffer, result, wanted);
        g_mutex_lock(&all->lock);
        if (wanted) {
            all->flow = flow;
            all->reported = FALSE;
        }
        self->buffer = NULL;
        all->finished++;
        g_cond_signal(&all->each[all->finished % all->count].woken);
        g_cond_signal(&all->finished_one);
    }
    g_mutex_unlock(&all->lock);
    return NULL;
}

berth_status berth_gst_workers_new(guint count, berth_gst_steps steps,
                                   berth_gst_workers **workers) {
    berth_gst_workers *all = *workers = g_malloc0(sizeof *all + count * sizeof(worker));
    all->steps = steps;
    all->count = count;
    g_mutex_init(&all->lock);
    g_cond_init(&all->finished_one);
    for (guint i = 0; i < count; i++)
        g_cond_init(&all->each[i].woken);
    for (guint i = 0; i < count; i++) {
        g_autoptr(GError) error = NULL;
        all->each[i].all = all;
        all->each[i].thread = g_thread_try_new("berthinfer", serve, &all->each[i], &error);
        if (!all->each[i].thread)
            return BERTH_FAIL(BERTH_SYSTEM_ERROR, "cannot start a worker: %s", error->message);
    }
    return BERTH_OK;
}

void berth_gst_workers_free(berth_gst_workers *workers) {
    berth_gst_workers_drain(workers);
    g_mutex_lock(&workers->lock);
    workers->ending = TRUE;
    g_mutex_unlock(&workers->lock);
    for (guint i = 0; i < workers->count; i++) {
        g_cond_signal(&workers->each[i].woken);
        if (workers->each[i].thread)
            g_thread_join(workers->each[i].thread);
        g_cond_clear(&workers->each[i].woken);
    }
    g_cond_clear(&workers->finished_one);
    g_mutex_clear(&workers->lock);
    g_free(workers);
}

GstFlowReturn berth_gst_workers_submit(berth_gst_workers *workers, GstBuffer *buffer) {
    g_mutex_lock(&workers->lock);
    worker *next = &workers->each[workers->submitted % workers->count];
    while (next->buffer)
        g_cond_wait(&workers->finished_one, &workers->lock);
    GstFlowReturn flow =
        workers->reported && !stops_stream(workers->flow) ? GST_FLOW_OK : workers->flow;
    workers->reported = TRUE;
    if (!stops_stream(flow)) {
        next->buffer = g_steal_pointer(&buffer);
        workers->submitted++;
        g_cond_signal(&next->woken);
    }
    g_mutex_unlock(&workers->lock);
    gst_clear_buffer(&buffer);
    return flow;
}

GstFlowReturn berth_gst_workers_drain(berth_gst_workers *workers) {
    g_mutex_lock(&workers->lock);
    while (workers->finished != workers->submitted)
        g_cond_wait(&workers->finished_one, &workers->lock);
    GstFlowReturn flow = workers->reported ? GST_FLOW_OK : workers->flow;
    g_mutex_unlock(&workers->lock);
    return flow;
}

void berth_gst_workers_resume(berth_gst_workers *workers) {
    g_mutex_lock(&workers->lock);
    workers->flow = GST_FLOW_OK;
    g_mutex_unlock(&workers->lock);
}

/* Which memory a stream uses, so that work with no stream need not wait for all the others. */
#include "ort/run.h"

/* With the lock held. Work is noted after it is queued, so none that is noted can be missed. */
static void forget_if_done(berth_ort_stream *stream) {
    if (stream->used_count > 0 && berth_stream_is_done(stream->queue)) {
        stream->used_count = 0;
        stream->uses_more = false;
    }
}

void berth_ort_usage_forget(berth_ort_stream *stream) {
    pthread_mutex_lock(&stream->lock);
    forget_if_done(stream);
    pthread_mutex_unlock(&stream->lock);
}

static void note(berth_ort_stream *stream, berth_memory_use use) {
    for (size_t i = stream->used_count; i-- > 0;)
        if (stream->used[i].start <= use.start && use.end <= stream->used[i].end)
            return;
    if (stream->used_count == BERTH_ORT_NOTED_RANGES)
        stream->uses_more = true;
    else
        stream->used[stream->used_count++] = (struct berth_ort_range){use.start, use.end};
}

void berth_ort_usage_note(berth_ort_stream *stream, const berth_memory_use *uses, size_t count) {
    if (berth_ort_stream_is_native(stream))
        return;
    pthread_mutex_lock(&stream->lock);
    if (stream->used_count + count > BERTH_ORT_NOTED_RANGES)
        forget_if_done(stream);
    for (size_t i = 0; i < count && !stream->uses_more; i++)
        note(stream, uses[i]);
    stream->waiting_for = NULL;
    pthread_mutex_unlock(&stream->lock);
}

berth_status berth_ort_usage_wait(berth_ort_stream *stream, berth_semaphore_point point) {
    pthread_mutex_lock(&stream->lock);
    forget_if_done(stream);
    stream->waiting_for = berth_ort_this_thread();
    pthread_mutex_unlock(&stream->lock);
    return berth_stream_wait(stream->queue, &point, 1, BERTH_FOREVER);
}

bool berth_ort_usage_includes(berth_ort_stream *stream, const berth_memory_use *uses,
                              size_t count) {
    pthread_mutex_lock(&stream->lock);
    /* A wait that this thread has only just queued may be meant for this very work. */
    bool may = berth_ort_stream_is_native(stream) || stream->waiting_for == berth_ort_this_thread();
    bool does = stream->uses_more;
    for (size_t i = 0; i < stream->used_count; i++)
        for (size_t j = 0; j < count; j++)
            does |= stream->used[i].start < uses[j].end && uses[j].start < stream->used[i].end;
    pthread_mutex_unlock(&stream->lock);
    return does || (may && berth_stream_status(stream->queue) == BERTH_OK);
}

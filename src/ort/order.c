/* Ordering the work that ONNX Runtime does not put on the caller's stream. See stream.h. */
#include "core/semaphore.h"
#include "ort/stream.h"

#include <stdlib.h>

/* Values of last_stream, and choices of streams, besides the id of one. */
#define NO_STREAM UINT64_C(0)
#define STREAMS_IN_RUNS (UINT64_MAX - 2)
#define CALLERS_STREAMS (UINT64_MAX - 1)
#define ALL_STREAMS UINT64_MAX

/* An allocator's block is reached only by work that we queued ourselves. */
static bool is_block(const berth_memory *memory) {
    return memory && !memory->shared;
}

/* Returns the block's last stream before this one. */
static uint64_t mark_use(berth_memory *block, const berth_ort_stream *stream) {
    uint64_t before = NO_STREAM;
    if (!atomic_compare_exchange_strong(&block->last_stream, &before, stream->id) &&
        before != stream->id)
        atomic_store(&block->last_stream, ALL_STREAMS);
    return before;
}

static bool is_chosen(const berth_ort_stream *stream, uint64_t choice) {
    return (choice == ALL_STREAMS || choice == stream->id ||
            (choice == CALLERS_STREAMS && stream->made_by_caller) ||
            (choice == STREAMS_IN_RUNS && stream->runs > 0)) &&
           !berth_stream_is_inherited(stream->queue);
}

/* The caller's streams that the work on a session's stream may have been meant for. */
static uint64_t streams_meant(const berth_ort_stream *stream) {
    const berth_ort_stream *given = berth_ort_stream_of_run(stream->factory);
    if (given)
        return given->id;
    /* BindInput may use a session's stream too, outside any run. */
    return berth_ort_stream_is_in_run(stream) && stream->factory->streamless_runs == 0
               ? STREAMS_IN_RUNS
               : CALLERS_STREAMS;
}

/* A point that passes once the stream has finished what it holds now, or fails with it. */
static berth_status record(berth_ort_stream *stream, berth_semaphore_point *point) {
    *point = (berth_semaphore_point){NULL, 1};
    BERTH_TRY(berth_futex_semaphore_create(BERTH_TIMELINE, false, &point->semaphore));
    return berth_stream_signal(stream->queue, point, 1);
}

/* Makes a stream, or the host if that is NULL, wait for the chosen streams. */
static berth_status wait_for_streams(berth_ort_factory *factory, berth_ort_stream *waiter,
                                     uint64_t choice) {
    berth_semaphore_point *points = NULL;
    size_t count = 0;
    berth_status status = BERTH_OK;
    pthread_rwlock_rdlock(&factory->streams_lock);
    for (berth_ort_stream *other = factory->streams; other && !status; other = other->next) {
        if (other == waiter || !is_chosen(other, choice))
            continue;
        berth_semaphore_point *grown = realloc(points, (count + 1) * sizeof *points);
        points = grown ? grown : points;
        status = grown ? record(other, &points[count++]) : BERTH_NO_MEMORY();
    }
    pthread_rwlock_unlock(&factory->streams_lock);
    if (status == BERTH_OK && count > 0)
        status = waiter ? berth_stream_wait(waiter->queue, points, count, BERTH_FOREVER)
                        : berth_semaphore_wait_all(points, count, BERTH_FOREVER);
    for (size_t i = 0; i < count; i++)
        berth_semaphore_release(points[i].semaphore);
    free(points);
    return status;
}

berth_status berth_ort_order_before(berth_ort_stream *stream, const berth_memory_use *uses,
                                    size_t count, bool *joins) {
    bool private = true;
    for (size_t i = 0; i < count; i++) {
        uint64_t before = is_block(uses[i].memory) ? mark_use(uses[i].memory, stream) : ALL_STREAMS;
        private = private && (before == NO_STREAM || before == stream->id);
    }
    berth_ort_factory *factory = stream->factory;
    *joins = !stream->made_by_caller && (!private || berth_ort_stream_of_run(factory));
    return *joins ? wait_for_streams(factory, stream, streams_meant(stream)) : BERTH_OK;
}

berth_status berth_ort_order_after(berth_ort_stream *stream, bool joins) {
    if (!joins)
        return BERTH_OK;
    berth_semaphore_point done;
    berth_status status = record(stream, &done);
    berth_ort_factory *factory = stream->factory;
    uint64_t choice = streams_meant(stream);
    pthread_rwlock_rdlock(&factory->streams_lock);
    for (berth_ort_stream *other = factory->streams; other && !status; other = other->next)
        if (is_chosen(other, choice))
            status = berth_stream_wait(other->queue, &done, 1, BERTH_FOREVER);
    pthread_rwlock_unlock(&factory->streams_lock);
    berth_semaphore_release(done.semaphore);
    return status;
}

static uint64_t streams_to_follow(const berth_ort_stream *stream, berth_memory_use use) {
    uint64_t last = is_block(use.memory) ? atomic_load(&use.memory->last_stream) : NO_STREAM;
    /* Nothing queued can read a block that is fresh, so a busy stream does not hold up the copy
     * of a host tensor to the device. */
    if (last != NO_STREAM || (is_block(use.memory) && use.write))
        return last;
    return stream && stream->made_by_caller ? stream->id : ALL_STREAMS;
}

/* The run that fails with this copy owns that stream, and must leave it fit for the next. A
 * caller's stream stays failed, since it may belong to another thread that has yet to hear. */
static void clear_sessions_stream(berth_ort_factory *factory, uint64_t id) {
    pthread_rwlock_rdlock(&factory->streams_lock);
    for (berth_ort_stream *stream = factory->streams; stream; stream = stream->next)
        if (stream->id == id && !stream->made_by_caller)
            (void)berth_ort_stream_report(stream);
    pthread_rwlock_unlock(&factory->streams_lock);
}

berth_status berth_ort_order_copy(berth_ort_factory *factory, berth_ort_stream *stream,
                                  berth_memory_use use, bool queued) {
    uint64_t choice = streams_to_follow(stream, use);
    if (choice == NO_STREAM)
        return BERTH_OK;
    berth_ort_stream *given = berth_ort_stream_of_run(factory);
    if (choice == ALL_STREAMS && given)
        choice = given->id;
    if (choice == ALL_STREAMS && stream && !stream->made_by_caller &&
        streams_meant(stream) == STREAMS_IN_RUNS)
        choice = STREAMS_IN_RUNS;
    if (queued)
        return wait_for_streams(factory, stream, choice);
    if (stream)
        BERTH_TRY(berth_stream_synchronize(stream->queue, BERTH_FOREVER));
    if (stream && choice == stream->id)
        return BERTH_OK;
    if (given && choice == given->id)
        return berth_stream_synchronize(given->queue, BERTH_FOREVER);
    berth_status status = wait_for_streams(factory, NULL, choice);
    if (status != BERTH_OK)
        clear_sessions_stream(factory, choice);
    return status;
}

/* Ordering the work that ONNX Runtime does not put on the caller's stream. See stream.h. */
#include "core/semaphore.h"
#include "ort/run.h"

#include <stdlib.h>

/* Values of last_stream, and choices of streams, besides the id of one. */
#define NO_STREAM UINT64_C(0)
#define STREAMS_IN_RUNS (UINT64_MAX - 3)
#define ALL_STREAMS (UINT64_MAX - 2)
/* These two are those that use the work's memory. */
#define CALLERS_USERS (UINT64_MAX - 1)
#define ALL_USERS UINT64_MAX

typedef struct stream_choice {
    uint64_t which;
    const berth_memory_use *uses;
    size_t count;
} stream_choice;

/* An allocator's block is reached only by work that we queued ourselves. */
static bool is_block(const berth_memory *memory) {
    return memory && !memory->shared;
}

/* Returns the block's last stream before this one. */
static uint64_t mark_use(berth_memory *block, const berth_ort_stream *stream) {
    uint64_t before = NO_STREAM;
    if (!atomic_compare_exchange_strong(&block->last_stream, &before, stream->id) &&
        before != stream->id)
        atomic_store(&block->last_stream, ALL_USERS);
    return before;
}

static bool is_chosen(berth_ort_stream *stream, stream_choice choice) {
    if (berth_stream_is_inherited(stream->queue))
        return false;
    if (choice.which == STREAMS_IN_RUNS)
        return stream->runs > 0;
    if (choice.which != ALL_USERS && (choice.which != CALLERS_USERS || !stream->made_by_caller))
        return choice.which == ALL_STREAMS || choice.which == stream->id;
    /* On a thread of ONNX Runtime's own, the work may belong to any run in progress. */
    return (stream->runs > 0 && !berth_ort_this_thread()->run) ||
           berth_ort_usage_includes(stream, choice.uses, choice.count);
}

/* The caller's streams that the work on a session's stream may have been meant for. */
static uint64_t streams_meant(const berth_ort_stream *stream) {
    const berth_ort_stream *given = berth_ort_stream_of_run(stream->factory);
    if (given)
        return given->id;
    /* BindInput may use a session's stream too, outside any run. */
    return stream->kernels > 0 && stream->factory->streamless_runs == 0 ? STREAMS_IN_RUNS
                                                                        : CALLERS_USERS;
}

/* A point that passes once the stream has finished what it holds now, or fails with it. */
static berth_status record(berth_ort_stream *stream, berth_semaphore_point *point) {
    *point = (berth_semaphore_point){NULL, 1};
    BERTH_TRY(berth_futex_semaphore_create(BERTH_TIMELINE, false, &point->semaphore));
    return berth_stream_signal(stream->queue, point, 1);
}

typedef struct point_list {
    berth_semaphore_point *points;
    size_t count;
} point_list;

/* Free the list after a failure too. */
static berth_status record_chosen(berth_ort_factory *factory, const berth_ort_stream *but,
                                  stream_choice choice, point_list *list) {
    berth_status status = BERTH_OK;
    pthread_rwlock_rdlock(&factory->streams_lock);
    for (berth_ort_stream *other = factory->streams; other && !status; other = other->next) {
        if (other == but || !is_chosen(other, choice))
            continue;
        berth_semaphore_point *grown = realloc(list->points, (list->count + 1) * sizeof *grown);
        list->points = grown ? grown : list->points;
        status = grown ? record(other, &grown[list->count++]) : BERTH_NO_MEMORY();
    }
    pthread_rwlock_unlock(&factory->streams_lock);
    return status;
}

static void free_points(point_list list) {
    for (size_t i = 0; i < list.count; i++)
        berth_semaphore_release(list.points[i].semaphore);
    free(list.points);
}

/* Makes a stream, or the host if that is NULL, wait for the chosen streams. */
static berth_status wait_for_streams(berth_ort_factory *factory, berth_ort_stream *waiter,
                                     stream_choice choice) {
    point_list list = {0};
    berth_status status = record_chosen(factory, waiter, choice, &list);
    if (status == BERTH_OK && list.count > 0)
        status = waiter ? berth_stream_wait(waiter->queue, list.points, list.count, BERTH_FOREVER)
                        : berth_semaphore_wait_all(list.points, list.count, BERTH_FOREVER);
    free_points(list);
    return status;
}

berth_status berth_ort_order_device(berth_ort_factory *factory, const void *session, bool clear) {
    point_list list = {0};
    berth_status status =
        record_chosen(factory, NULL, (stream_choice){.which = ALL_STREAMS}, &list);
    for (size_t i = 0; i < list.count && status == BERTH_OK; i++)
        (void)berth_semaphore_wait_all(&list.points[i], 1, BERTH_FOREVER);
    free_points(list);
    pthread_rwlock_rdlock(&factory->streams_lock);
    for (berth_ort_stream *stream = factory->streams; stream && !status; stream = stream->next)
        if (stream->session == session)
            status = clear && !stream->made_by_caller ? berth_ort_stream_report(stream)
                                                      : berth_stream_status(stream->queue);
    pthread_rwlock_unlock(&factory->streams_lock);
    return status;
}

berth_status berth_ort_order_before(berth_ort_stream *stream, const berth_memory_use *uses,
                                    size_t count, bool *joins) {
    bool private = true;
    for (size_t i = 0; i < count; i++) {
        uint64_t before = is_block(uses[i].memory) ? mark_use(uses[i].memory, stream) : ALL_USERS;
        private = private && (before == NO_STREAM || before == stream->id);
    }
    berth_ort_factory *factory = stream->factory;
    *joins = !stream->made_by_caller && (!private || berth_ort_stream_of_run(factory));
    if (!*joins)
        return BERTH_OK;
    berth_ort_usage_forget(stream);
    return wait_for_streams(factory, stream, (stream_choice){streams_meant(stream), uses, count});
}

berth_status berth_ort_order_after(berth_ort_stream *stream, const berth_memory_use *uses,
                                   size_t count, bool joins) {
    berth_ort_usage_note(stream, uses, count);
    if (!joins)
        return BERTH_OK;
    berth_semaphore_point done;
    berth_status status = record(stream, &done);
    berth_ort_factory *factory = stream->factory;
    stream_choice choice = {streams_meant(stream), uses, count};
    pthread_rwlock_rdlock(&factory->streams_lock);
    for (berth_ort_stream *other = factory->streams; other && !status; other = other->next)
        if (is_chosen(other, choice)) {
            status = berth_stream_wait(other->queue, &done, 1, BERTH_FOREVER);
            berth_ort_usage_note(other, uses, count);
        }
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
    return stream && stream->made_by_caller ? stream->id : ALL_USERS;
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
    if (choice == ALL_USERS && given)
        choice = given->id;
    if (choice == ALL_USERS && stream && !stream->made_by_caller &&
        streams_meant(stream) == STREAMS_IN_RUNS)
        choice = STREAMS_IN_RUNS;
    if (queued)
        return wait_for_streams(factory, stream, (stream_choice){choice, &use, 1});
    if (stream)
        BERTH_TRY(berth_stream_synchronize(stream->queue, BERTH_FOREVER));
    if (stream && choice == stream->id)
        return BERTH_OK;
    if (given && choice == given->id)
        return berth_stream_synchronize(given->queue, BERTH_FOREVER);
    berth_status status = wait_for_streams(factory, NULL, (stream_choice){choice, &use, 1});
    if (status != BERTH_OK)
        clear_sessions_stream(factory, choice);
    return status;
}

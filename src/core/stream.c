#include "core/stream.h"

#include "core/memory.h"
#include "core/semaphore.h"
#include "os/thread.h"

berth_status berth_stream_create(berth_device *device, berth_stream **stream) {
    BERTH_REQUIRE(stream);
    *stream = NULL;
    device = berth_device_or_cpu(device);
    if (!device->has_streams)
        return BERTH_FAIL(BERTH_UNSUPPORTED, "device %s has no streams", device->name);
    BERTH_TRY(device->backend->stream_create(device, stream));
    (*stream)->process = berth_os_process_id();
    return BERTH_OK;
}

bool berth_stream_is_inherited(const berth_stream *stream) {
    return stream->process != berth_os_process_id();
}

static berth_status check_usable(const berth_stream *stream) {
    BERTH_REQUIRE(stream);
    if (berth_stream_is_inherited(stream))
        return BERTH_FAIL(BERTH_UNSUPPORTED,
                          "a stream of device %s does not survive a fork: make streams, and the "
                          "sessions that use them, in the child",
                          stream->device->name);
    return BERTH_OK;
}

void berth_stream_release(berth_stream *stream) {
    /* An inherited stream stays as it is: its thread may have been in the middle of anything. */
    if (stream && !berth_stream_is_inherited(stream))
        stream->device->backend->stream_destroy(stream);
}

berth_status berth_stream_lend(berth_stream *stream, void **native) {
    BERTH_REQUIRE(native);
    *native = NULL;
    BERTH_REQUIRE(stream);
    if (!stream->device->backend->stream_lend)
        return BERTH_FAIL(BERTH_UNSUPPORTED, "a stream of %s is no driver's", stream->device->name);
    return stream->device->backend->stream_lend(stream, native);
}

static berth_status check_points(const berth_stream *stream, const berth_semaphore_point *points,
                                 size_t count, bool signal) {
    BERTH_TRY(berth_semaphore_check_points(points, count, signal));
    for (size_t i = 0; i < count; i++)
        if (points[i].semaphore->device)
            BERTH_TRY(berth_device_check_same(stream->device, points[i].semaphore->device,
                                              "a semaphore"));
    return BERTH_OK;
}

berth_status berth_stream_wait(berth_stream *stream, const berth_semaphore_point *points,
                               size_t count, uint64_t timeout_ns) {
    BERTH_TRY(check_usable(stream));
    BERTH_TRY(check_points(stream, points, count, false));
    return stream->device->backend->stream_wait(stream, points, count, timeout_ns);
}

berth_status berth_stream_signal(berth_stream *stream, const berth_semaphore_point *points,
                                 size_t count) {
    BERTH_TRY(check_usable(stream));
    BERTH_TRY(check_points(stream, points, count, true));
    return stream->device->backend->stream_signal(stream, points, count);
}

berth_status berth_device_copy(berth_device *device, const berth_copy *copy, berth_stream *stream) {
    if (copy->to_memory)
        BERTH_TRY(berth_memory_check_writable(copy->to_memory));
    if (copy->size == 0)
        return BERTH_OK;
    BERTH_TRY(device->backend->copy(device, copy, stream));
    berth_count_copy(copy->size);
    return BERTH_OK;
}

berth_status berth_stream_copy(berth_stream *stream, berth_memory *to, size_t to_offset,
                               berth_memory *from, size_t from_offset, size_t size) {
    BERTH_REQUIRE(stream);
    void *target = NULL;
    void *source = NULL;
    BERTH_TRY(BERTH_IN_CONTEXT(berth_memory_map(to, to_offset, size, &target), "to"));
    BERTH_TRY(BERTH_IN_CONTEXT(berth_memory_map(from, from_offset, size, &source), "from"));
    BERTH_TRY(berth_device_check_same(stream->device, to->device, "to"));
    BERTH_TRY(berth_device_check_same(stream->device, from->device, "from"));
    return berth_device_copy(stream->device, &(berth_copy){target, source, size, to, from}, stream);
}

berth_status berth_stream_submit(berth_stream *stream, berth_stream_function *function,
                                 const void *payload, size_t size) {
    BERTH_TRY(check_usable(stream));
    return stream->device->backend->stream_submit(stream, function, payload, size);
}

typedef struct host_call {
    berth_stream_function *function;
    void *argument;
} host_call;

static berth_status run_host_call(void *payload, berth_status so_far) {
    const host_call *call = payload;
    berth_status status = call->function(call->argument, so_far);
    if (status != BERTH_OK)
        berth_set_error("a queued function returned status %d", (int)status);
    return status;
}

berth_status berth_stream_call(berth_stream *stream, berth_stream_function *function,
                               void *argument) {
    BERTH_REQUIRE(function);
    host_call call = {function, argument};
    return berth_stream_submit(stream, run_host_call, &call, sizeof call);
}

berth_status berth_stream_synchronize(berth_stream *stream, uint64_t timeout_ns) {
    BERTH_TRY(check_usable(stream));
    BERTH_TRY(stream->device->backend->stream_drain(stream, timeout_ns));
    return stream->device->backend->stream_status(stream, true);
}

berth_status berth_stream_drain(berth_stream *stream) {
    BERTH_TRY(check_usable(stream));
    BERTH_TRY(stream->device->backend->stream_drain(stream, BERTH_FOREVER));
    return stream->device->backend->stream_status(stream, false);
}

bool berth_stream_is_done(berth_stream *stream) {
    const berth_backend *backend = stream->device->backend;
    return !berth_stream_is_inherited(stream) && backend->stream_drain(stream, 0) == BERTH_OK &&
           backend->stream_status(stream, false) == BERTH_OK;
}

berth_status berth_stream_status(berth_stream *stream) {
    BERTH_TRY(check_usable(stream));
    return stream->device->backend->stream_status(stream, false);
}

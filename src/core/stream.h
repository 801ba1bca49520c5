/* Streams, from the inside. */
#ifndef BERTH_CORE_STREAM_H
#define BERTH_CORE_STREAM_H

#include "core/backend.h"

/* The first member of a back end's own struct. */
struct berth_stream {
    berth_device *device;
    long process; /* set by src/core */
};

/* Made before a fork, so nothing in this process works on it. Every call on it is refused. */
bool berth_stream_is_inherited(const berth_stream *stream);

/* Like berth_stream_call, but the function gets the stream's own copy of `size` bytes. Once a
 * stream has been as full before, this allocates nothing. */
berth_status berth_stream_submit(berth_stream *stream, berth_stream_function *function,
                                 const void *payload, size_t size);
/* Waits for all that is queued, and reports a failure without clearing it. */
berth_status berth_stream_drain(berth_stream *stream);
/* Whether all that was queued has finished and succeeded. Does not wait. */
bool berth_stream_is_done(berth_stream *stream);
/* Whether the stream has failed so far. Does not wait. */
berth_status berth_stream_status(berth_stream *stream);

/* Addresses on a device, and what keeps them alive, where we know it. */
struct berth_copy {
    void *to;
    const void *from;
    size_t size;
    berth_memory *to_memory, *from_memory;
};

/* Counted. With no stream it is done at once, and either address may be the host's. */
berth_status berth_device_copy(berth_device *device, const berth_copy *copy, berth_stream *stream);

#endif

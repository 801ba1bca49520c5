/* A ring of frames from a producer process to a consumer process, with a result for each. */
#ifndef BERTH_CHANNEL_H
#define BERTH_CHANNEL_H

#include <berth/memory.h>
#include <berth/semaphore.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Handles cross a Unix socket once; after that only two timelines move. Neither end trusts the
 * other: whatever a peer writes and whenever it dies, a call here at worst returns an error.
 * Frames that a peer had finished are still delivered before BERTH_DISCONNECTED.
 * Use each end from one thread at a time. */
typedef struct berth_channel berth_channel;

enum { BERTH_CHANNEL_MAX_SLOTS = 1024 };

typedef struct berth_channel_desc {
    size_t struct_size;
    size_t slots;
    size_t frame_size;
    size_t result_size; /* may be 0 */
} berth_channel_desc;

/* A frame and its result. Both begin on a page. */
typedef struct berth_slot {
    uint64_t number; /* of the frame, from 1 */
    size_t index;    /* of the slot: (number - 1) % slots */
    void *frame, *result;
    size_t frame_offset, result_offset; /* in berth_channel_memory */
} berth_slot;

/* The producer's end: makes the ring and sends it over a connected socket. The caller keeps its
 * handle to the socket, but leaves the traffic on it to the channel.
 *
 * On Windows the socket is a duplex named pipe with PIPE_TYPE_MESSAGE, FILE_FLAG_OVERLAPPED and
 * buffers of 4 KiB or more. This process must itself have opened its end, and the consumer must
 * accept before this end is released. */
BERTH_API berth_status berth_channel_offer(berth_handle socket, const berth_channel_desc *desc,
                                           berth_channel **channel);
/* The consumer's end. Refuses a ring of more than `max_size` bytes. */
BERTH_API berth_status berth_channel_accept(berth_handle socket, size_t max_size,
                                            uint64_t timeout_ns, berth_channel **channel);
/* The peer sees BERTH_DISCONNECTED. */
BERTH_API void berth_channel_release(berth_channel *channel);

/* The producer acquires a slot, fills its frame and submits it. Where there are results it
 * collects each, in order, before that slot comes round again. Submitting is for the oldest slot
 * that is acquired, and a result stays valid until its slot is submitted again. */
BERTH_API berth_status berth_channel_acquire(berth_channel *channel, uint64_t timeout_ns,
                                             berth_slot *slot);
BERTH_API berth_status berth_channel_submit(berth_channel *channel);
BERTH_API berth_status berth_channel_collect(berth_channel *channel, uint64_t timeout_ns,
                                             berth_slot *slot);

/* The consumer receives a frame, writes its result and completes it, the oldest first. */
BERTH_API berth_status berth_channel_receive(berth_channel *channel, uint64_t timeout_ns,
                                             berth_slot *slot);
BERTH_API berth_status berth_channel_complete(berth_channel *channel);

/* For a poll loop. After a call with a timeout of 0 has returned BERTH_TIMEOUT, this handle turns
 * readable when the peer submits, completes or goes. Do not read from it or close it. On Windows it
 * is an event, which turns signalled. */
BERTH_API berth_handle berth_channel_poll_handle(const berth_channel *channel);

/* What these return belongs to the channel. */
BERTH_API const berth_channel_desc *berth_channel_describe(const berth_channel *channel);
BERTH_API berth_memory *berth_channel_memory(const berth_channel *channel);
/* The number of the last frame submitted, and of the last completed. Fail your own to give the
 * peer a reason. A stream may signal one in place of the call, unless the peer polls. */
BERTH_API berth_semaphore *berth_channel_ready(const berth_channel *channel);
BERTH_API berth_semaphore *berth_channel_done(const berth_channel *channel);
/* Where frame `number` lies or will lie, as for making its tensors ahead. */
BERTH_API berth_slot berth_channel_slot(const berth_channel *channel, uint64_t number);

#ifdef __cplusplus
}
#endif

#endif

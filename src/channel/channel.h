/* A channel, from the inside. docs/shared-memory.md describes what both ends see. */
#ifndef BERTH_CHANNEL_CHANNEL_H
#define BERTH_CHANNEL_CHANNEL_H

#include "core/semaphore.h"
#include "os/socket.h"

typedef enum berth_channel_end { BERTH_PRODUCER, BERTH_CONSUMER } berth_channel_end;

/* The start of the ring's memory. */
typedef struct berth_ring_header {
    /* By end: set while it polls and wants a byte on the socket after the next signal. */
    struct {
        _Alignas(64) _Atomic uint32_t wanted;
    } doorbells[2];
} berth_ring_header;

struct berth_channel {
    berth_channel_end end;
    berth_channel_desc desc;
    size_t first_slot, slot_size, result_offset, size;
    berth_os_link link;
    long process; /* that opened this end */
    berth_memory *memory;
    berth_semaphore *timelines[2]; /* by the end that signals it */
    /* Counts of frames. We never read these from the peer. */
    uint64_t taken;  /* acquired, or received */
    uint64_t passed; /* submitted, or completed */
    uint64_t collected;
};

static inline berth_channel_end berth_channel_peer(const berth_channel *channel) {
    return channel->end == BERTH_PRODUCER ? BERTH_CONSUMER : BERTH_PRODUCER;
}

/* Ends all waits for what one end would signal, on streams too. */
static inline void berth_channel_abandon(berth_channel *channel, berth_channel_end end) {
    berth_semaphore *timeline = channel->timelines[end];
    timeline->ops->fail(timeline, BERTH_DISCONNECTED,
                        end == BERTH_PRODUCER ? "the producer has gone" : "the consumer has gone");
}

/* The producer submits no more, but can still collect until the consumer has gone. */
void berth_channel_finish(berth_channel *channel);

/* A ring outlives its consumer. The producer offers it again on another socket, with new timelines
 * that both stand at `completed`, and then submits the later frames again. No earlier consumer may
 * still be at work. */
berth_status berth_channel_offer_again(berth_channel *channel, berth_handle socket,
                                       uint64_t completed);
/* A consumer that has just accepted takes up the count from there. */
void berth_channel_resume(berth_channel *channel);

#endif

/* Frames on their way round an open channel. */
#include "channel/channel.h"
#include "os/wait.h"

#include <inttypes.h>

/* A sleeper looks at the socket this often, since a futex cannot tell it of a death. */
enum { PEER_CHECK_NS = 20 * 1000 * 1000 };

static _Atomic uint32_t *doorbell(const berth_channel *self, berth_channel_end end) {
    return &((berth_ring_header *)berth_memory_data(self->memory))->doorbells[end].wanted;
}

/* A peer that is further on than our own counts allow has scribbled on its timeline. */
static berth_status check_peer_count(const berth_channel *self) {
    uint64_t count = 0;
    BERTH_TRY(berth_semaphore_value(self->timelines[berth_channel_peer(self)], &count));
    uint64_t most = self->taken + (self->end == BERTH_CONSUMER ? self->desc.slots : 0);
    if (count > most)
        return BERTH_FAIL(BERTH_FAILED,
                          "the peer claims frame %" PRIu64 ", but cannot be past %" PRIu64, count,
                          most);
    return BERTH_OK;
}

static berth_status wait_for_peer(berth_channel *self, uint64_t number, uint64_t timeout_ns) {
    berth_semaphore *timeline = self->timelines[berth_channel_peer(self)];
    uint64_t deadline = berth_os_deadline(timeout_ns);
    berth_status status = timeline->ops->wait(timeline, number, (berth_wait_limit){0});
    for (bool last = false; status == BERTH_TIMEOUT && !last;) {
        uint64_t until = berth_os_deadline(PEER_CHECK_NS);
        last = deadline <= until;
        status = timeline->ops->wait(timeline, number,
                                     (berth_wait_limit){last ? deadline : until, NULL});
        if (status != BERTH_TIMEOUT)
            break;
        if (!berth_os_link_drain(&self->link))
            berth_channel_abandon(self, berth_channel_peer(self));
        /* Drain, ask, then look once more: a signal after that look finds the request. */
        if (timeout_ns == 0)
            atomic_store(doorbell(self, self->end), 1);
        status = timeline->ops->wait(timeline, number, (berth_wait_limit){0});
    }
    if (status == BERTH_TIMEOUT)
        return BERTH_FAIL(status, "timed out waiting for the peer to pass frame %" PRIu64, number);
    return status == BERTH_OK ? check_peer_count(self) : status;
}

static berth_status check_end(const berth_channel *channel, berth_channel_end end) {
    BERTH_REQUIRE(channel);
    if (channel->end != end)
        return BERTH_FAIL(BERTH_INVALID_ARGUMENT, "this call is for the %s's end of a channel",
                          end == BERTH_PRODUCER ? "producer" : "consumer");
    return BERTH_OK;
}

/* A stream may have signalled our timeline in place of submitting or completing. */
static uint64_t count_passed(berth_channel *self) {
    uint64_t signalled = 0;
    (void)berth_semaphore_value(self->timelines[self->end], &signalled);
    if (signalled > self->passed && signalled <= self->taken)
        self->passed = signalled;
    return self->passed;
}

static berth_status pass_on(berth_channel *self, berth_channel_end end) {
    BERTH_TRY(check_end(self, end));
    if (count_passed(self) == self->taken)
        return BERTH_FAIL(BERTH_INVALID_ARGUMENT, "no frame has been %s",
                          end == BERTH_PRODUCER ? "acquired to submit" : "received to complete");
    berth_status status = berth_semaphore_signal(self->timelines[end], self->passed + 1);
    if (status == BERTH_INVALID_ARGUMENT)
        return BERTH_IN_CONTEXT(BERTH_FAILED, "the peer has written to our timeline");
    BERTH_TRY(status);
    self->passed++;
    _Atomic uint32_t *wanted = doorbell(self, berth_channel_peer(self));
    /* A full socket is readable already, and a closed one shows at the next wait. */
    if (atomic_load(wanted) && atomic_exchange(wanted, 0))
        (void)berth_os_socket_send(self->link.socket, "", 1);
    return BERTH_OK;
}

berth_status berth_channel_acquire(berth_channel *channel, uint64_t timeout_ns, berth_slot *slot) {
    BERTH_TRY(check_end(channel, BERTH_PRODUCER));
    BERTH_REQUIRE(slot);
    uint64_t number = channel->taken + 1;
    uint64_t earlier = number > channel->desc.slots ? number - channel->desc.slots : 0;
    if (channel->desc.result_size > 0 && channel->collected < earlier)
        return BERTH_FAIL(BERTH_INVALID_ARGUMENT,
                          "the ring is full: collect the result of frame %" PRIu64 " first",
                          earlier);
    BERTH_TRY(wait_for_peer(channel, earlier, timeout_ns));
    if (channel->collected < earlier)
        channel->collected = earlier;
    *slot = berth_channel_slot(channel, ++channel->taken);
    return BERTH_OK;
}

berth_status berth_channel_submit(berth_channel *channel) {
    return pass_on(channel, BERTH_PRODUCER);
}

berth_status berth_channel_collect(berth_channel *channel, uint64_t timeout_ns, berth_slot *slot) {
    BERTH_TRY(check_end(channel, BERTH_PRODUCER));
    BERTH_REQUIRE(slot);
    if (channel->collected == channel->taken)
        return BERTH_FAIL(BERTH_INVALID_ARGUMENT, "no frame is on its way");
    BERTH_TRY(wait_for_peer(channel, channel->collected + 1, timeout_ns));
    *slot = berth_channel_slot(channel, ++channel->collected);
    return BERTH_OK;
}

berth_status berth_channel_receive(berth_channel *channel, uint64_t timeout_ns, berth_slot *slot) {
    BERTH_TRY(check_end(channel, BERTH_CONSUMER));
    BERTH_REQUIRE(slot);
    BERTH_TRY(wait_for_peer(channel, channel->taken + 1, timeout_ns));
    *slot = berth_channel_slot(channel, ++channel->taken);
    return BERTH_OK;
}

berth_status berth_channel_complete(berth_channel *channel) {
    return pass_on(channel, BERTH_CONSUMER);
}

berth_handle berth_channel_poll_handle(const berth_channel *channel) {
    return channel ? channel->link.poll : BERTH_NO_HANDLE;
}

const berth_channel_desc *berth_channel_describe(const berth_channel *channel) {
    return channel ? &channel->desc : NULL;
}

berth_memory *berth_channel_memory(const berth_channel *channel) {
    return channel ? channel->memory : NULL;
}

berth_semaphore *berth_channel_ready(const berth_channel *channel) {
    return channel ? channel->timelines[BERTH_PRODUCER] : NULL;
}

berth_semaphore *berth_channel_done(const berth_channel *channel) {
    return channel ? channel->timelines[BERTH_CONSUMER] : NULL;
}

berth_slot berth_channel_slot(const berth_channel *channel, uint64_t number) {
    if (!channel)
        return (berth_slot){0};
    size_t index = (number - 1) % channel->desc.slots;
    size_t frame = channel->first_slot + index * channel->slot_size;
    size_t result = frame + channel->result_offset;
    char *data = berth_memory_data(channel->memory);
    return (berth_slot){
        .number = number,
        .index = index,
        .frame = data + frame,
        .result = channel->desc.result_size ? data + result : NULL,
        .frame_offset = frame,
        .result_offset = result,
    };
}

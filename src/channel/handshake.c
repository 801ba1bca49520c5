/* Opening and closing a channel. */
#include "channel/channel.h"
#include "os/thread.h"
#include "os/wait.h"

#include <stdlib.h>
#include <string.h>

#define MAGIC "berthchn"

enum { PROTOCOL_VERSION = 1 };
enum { MEMORY_HANDLE, READY_HANDLE, DONE_HANDLE, HANDLE_COUNT };

/* The only message, apart from doorbells. */
typedef struct handshake {
    char magic[8];
    uint32_t version;
    uint32_t slots;
    uint64_t frame_size;
    uint64_t result_size;
} handshake;

static bool round_to_page(size_t size, size_t *rounded) {
    size_t page = berth_os_page_size();
    bool overflow = __builtin_add_overflow(size, page - 1, rounded);
    *rounded -= *rounded % page;
    return !overflow;
}

static berth_status lay_out(berth_channel *self, size_t slots, size_t frame_size,
                            size_t result_size) {
    if (slots < 1 || slots > BERTH_CHANNEL_MAX_SLOTS)
        return BERTH_FAIL(BERTH_INVALID_ARGUMENT, "slots is %zu, not from 1 to %d", slots,
                          BERTH_CHANNEL_MAX_SLOTS);
    if (frame_size == 0)
        return BERTH_FAIL(BERTH_INVALID_ARGUMENT, "frame_size is 0");
    self->desc = (berth_channel_desc){sizeof self->desc, slots, frame_size, result_size};
    self->first_slot = berth_os_page_size();
    size_t result_pages = 0;
    if (!round_to_page(frame_size, &self->result_offset) ||
        !round_to_page(result_size, &result_pages) ||
        __builtin_add_overflow(self->result_offset, result_pages, &self->slot_size) ||
        __builtin_mul_overflow(self->slot_size, slots, &self->size) ||
        __builtin_add_overflow(self->size, self->first_slot, &self->size))
        return BERTH_FAIL(BERTH_INVALID_ARGUMENT,
                          "%zu slots of frame_size %zu and result_size %zu overflow", slots,
                          frame_size, result_size);
    return BERTH_OK;
}

static berth_status make_timelines(berth_channel *self, berth_handle handles[HANDLE_COUNT]) {
    BERTH_TRY(berth_memory_export(self->memory, BERTH_MEMORY_RAW_FD, &handles[MEMORY_HANDLE]));
    for (size_t end = 0; end < BERTH_COUNT_OF(self->timelines); end++) {
        BERTH_TRY(berth_semaphore_create(BERTH_TIMELINE, &self->timelines[end]));
        BERTH_TRY(berth_semaphore_signal(self->timelines[end], self->passed));
        BERTH_TRY(berth_semaphore_export(self->timelines[end], &handles[READY_HANDLE + end]));
    }
    return BERTH_OK;
}

static berth_status take_ring(berth_channel *self, const handshake *message, size_t max_size,
                              const berth_handle handles[HANDLE_COUNT]) {
    if (memcmp(message->magic, MAGIC, sizeof message->magic) != 0)
        return BERTH_FAIL(BERTH_INVALID_ARGUMENT, "it is not for a Berth channel");
    if (message->version != PROTOCOL_VERSION)
        return BERTH_FAIL(BERTH_UNSUPPORTED, "its version is %u; ours is %d", message->version,
                          PROTOCOL_VERSION);
    BERTH_TRY(lay_out(self, message->slots, message->frame_size, message->result_size));
    if (self->size > max_size)
        return BERTH_FAIL(BERTH_INVALID_ARGUMENT, "its %zu bytes are more than max_size, %zu",
                          self->size, max_size);
    berth_memory_desc memory = {
        .struct_size = sizeof memory,
        .type = BERTH_MEMORY_RAW_FD,
        .flags = BERTH_MEMORY_SEALED,
        .handle = handles[MEMORY_HANDLE],
        .size = self->size,
    };
    BERTH_TRY(berth_memory_import(NULL, &memory, &self->memory));
    for (size_t end = 0; end < BERTH_COUNT_OF(self->timelines); end++)
        BERTH_TRY(berth_futex_semaphore_import(handles[READY_HANDLE + end], BERTH_TIMELINE,
                                               &self->timelines[end]));
    return BERTH_OK;
}

static void close_handles(const berth_handle handles[HANDLE_COUNT]) {
    for (size_t i = 0; i < HANDLE_COUNT; i++)
        berth_os_handle_close(handles[i]);
}

static berth_status send_handshake(berth_channel *self) {
    berth_handle handles[HANDLE_COUNT] = {BERTH_NO_HANDLE, BERTH_NO_HANDLE, BERTH_NO_HANDLE};
    berth_status status = make_timelines(self, handles);
    handshake message = {MAGIC, PROTOCOL_VERSION, (uint32_t)self->desc.slots, self->desc.frame_size,
                         self->desc.result_size};
    if (status == BERTH_OK)
        status = berth_os_link_send(&self->link, &message, sizeof message, handles, HANDLE_COUNT);
    close_handles(handles);
    return status;
}

static berth_status offer_new_ring(berth_channel *self, const berth_channel_desc *desc) {
    BERTH_TRY(berth_desc_check(desc, sizeof *desc));
    BERTH_TRY(lay_out(self, desc->slots, desc->frame_size, desc->result_size));
    BERTH_TRY(berth_memory_create(NULL, self->size, &self->memory));
    return send_handshake(self);
}

static berth_status receive_handshake(berth_channel *self, size_t max_size, uint64_t timeout_ns) {
    handshake message;
    berth_handle handles[HANDLE_COUNT];
    BERTH_TRY(berth_os_socket_receive(self->link.socket, &message, sizeof message, handles,
                                      HANDLE_COUNT, berth_os_deadline(timeout_ns)));
    berth_status status = take_ring(self, &message, max_size, handles);
    close_handles(handles);
    return BERTH_IN_CONTEXT(status, "the peer's handshake");
}

static berth_status open_end(berth_channel_end end, berth_handle socket, berth_channel **result) {
    berth_os_link link;
    BERTH_TRY(berth_os_link_open(socket, &link));
    *result = malloc(sizeof **result);
    if (!*result) {
        berth_os_link_close(&link);
        return BERTH_NO_MEMORY();
    }
    **result = (berth_channel){.end = end, .link = link, .process = berth_os_process_id()};
    return BERTH_OK;
}

static void free_channel(berth_channel *self) {
    berth_os_link_close(&self->link);
    berth_memory_release(self->memory);
    berth_semaphore_release(self->timelines[BERTH_PRODUCER]);
    berth_semaphore_release(self->timelines[BERTH_CONSUMER]);
    free(self);
}

/* A handshake that failed does not hang up: the caller may try again, or answer in its own way. */
static berth_status keep_if_open(berth_status status, berth_channel **channel) {
    if (status != BERTH_OK) {
        free_channel(*channel);
        *channel = NULL;
    }
    return status;
}

berth_status berth_channel_offer(berth_handle socket, const berth_channel_desc *desc,
                                 berth_channel **channel) {
    BERTH_REQUIRE(channel);
    *channel = NULL;
    BERTH_TRY(open_end(BERTH_PRODUCER, socket, channel));
    return keep_if_open(offer_new_ring(*channel, desc), channel);
}

berth_status berth_channel_offer_again(berth_channel *channel, berth_handle socket,
                                       uint64_t completed) {
    berth_channel *other = NULL;
    BERTH_TRY(open_end(BERTH_PRODUCER, socket, &other));
    berth_channel next = *channel;
    next.link = other->link;
    next.timelines[BERTH_PRODUCER] = next.timelines[BERTH_CONSUMER] = NULL;
    next.passed = completed;
    berth_memory_retain(next.memory);
    berth_status status = send_handshake(&next);
    *other = status == BERTH_OK ? *channel : next;
    if (status == BERTH_OK)
        *channel = next;
    free_channel(other);
    return status;
}

void berth_channel_resume(berth_channel *channel) {
    (void)berth_semaphore_value(channel->timelines[BERTH_CONSUMER], &channel->taken);
    channel->passed = channel->taken;
}

void berth_channel_finish(berth_channel *channel) {
    berth_channel_abandon(channel, BERTH_PRODUCER);
    /* For a consumer that polls. */
    (void)berth_os_socket_send(channel->link.socket, "", 1);
}

berth_status berth_channel_accept(berth_handle socket, size_t max_size, uint64_t timeout_ns,
                                  berth_channel **channel) {
    BERTH_REQUIRE(channel);
    *channel = NULL;
    BERTH_TRY(open_end(BERTH_CONSUMER, socket, channel));
    return keep_if_open(receive_handshake(*channel, max_size, timeout_ns), channel);
}

void berth_channel_release(berth_channel *channel) {
    if (!channel)
        return;
    /* A child that tidies up what it inherited must not end its parent's channel. */
    if (channel->process == berth_os_process_id()) {
        berth_channel_abandon(channel, channel->end);
        berth_os_link_hang_up(&channel->link);
    }
    free_channel(channel);
}

#include "serve/connection.h"

#include "os/socket.h"
#include "os/wait.h"

#include <stdlib.h>
#include <string.h>

void berth_connection_refuse(berth_handle socket) {
    berth_wire_welcome welcome = {BERTH_SERVE_MAGIC, .version = BERTH_SERVE_VERSION};
    berth_verdict_write(BERTH_FAILED, &welcome.verdict);
    (void)berth_os_socket_send(socket, &welcome, sizeof welcome);
}

static berth_status allocate(berth_connection *self, size_t slots) {
    self->requests = calloc(slots, sizeof *self->requests);
    if (!self->requests)
        return BERTH_NO_MEMORY();
    self->slots = slots;
    for (berth_request *request = self->requests; request < self->requests + slots; request++) {
        request->headers = calloc(self->model->input_count + 1, sizeof *request->headers);
        request->inputs = calloc(self->model->input_count + 1, sizeof *request->inputs);
        if (!request->headers || !request->inputs)
            return BERTH_NO_MEMORY();
    }
    return berth_memory_create(NULL, self->layout.frame_size, &self->staging);
}

static berth_status take_ring(berth_connection *self, berth_handle socket,
                              berth_serve_limits limits) {
    berth_wire_hello hello;
    BERTH_TRY(berth_os_socket_receive(socket, &hello, sizeof hello, NULL, 0,
                                      berth_os_deadline(BERTH_SERVE_HANDSHAKE_NS / 2)));
    BERTH_TRY(BERTH_IN_CONTEXT(
        berth_channel_accept(socket, limits.bytes, BERTH_SERVE_HANDSHAKE_NS / 2, &self->channel),
        "with --max-bytes %zu, it cannot take this ring of slots and capacities", limits.bytes));
    const berth_channel_desc *ring = berth_channel_describe(self->channel);
    if (ring->slots > limits.slots)
        return BERTH_FAIL(BERTH_INVALID_ARGUMENT, "%zu slots are more than its --max-slots, %zu",
                          ring->slots, limits.slots);
    BERTH_TRY(berth_slot_layout_compute(self->model, hello, &self->layout));
    if (ring->frame_size != self->layout.frame_size ||
        ring->result_size != self->layout.result_size)
        return BERTH_FAIL(BERTH_INVALID_ARGUMENT, "the ring's sizes are not those of the hello");
    return allocate(self, ring->slots);
}

berth_status berth_connection_open(berth_handle socket, const berth_signature *model,
                                   berth_serve_limits limits, berth_connection *connection) {
    *connection = (berth_connection){.model = model};
    berth_wire_welcome welcome;
    BERTH_TRY(berth_welcome_write(model, &welcome));
    BERTH_TRY(berth_os_socket_send(socket, &welcome, sizeof welcome));
    berth_status status = take_ring(connection, socket, limits);
    berth_wire_verdict verdict = {0};
    berth_verdict_write(status, &verdict);
    berth_status sent = berth_os_socket_send(socket, &verdict, sizeof verdict);
    return status == BERTH_OK ? sent : status;
}

static void forget(const berth_connection *self, berth_request *request) {
    for (size_t i = 0; request->inputs && i < self->model->input_count; i++) {
        berth_image_release(request->inputs[i].image);
        request->inputs[i].image = NULL;
    }
    request->valid = false;
}

void berth_connection_close(berth_connection *connection) {
    berth_channel_release(connection->channel);
    for (size_t i = 0; i < connection->slots; i++) {
        forget(connection, &connection->requests[i]);
        free(connection->requests[i].headers);
        free(connection->requests[i].inputs);
    }
    free(connection->requests);
    berth_memory_release(connection->staging);
}

berth_status berth_connection_read(berth_connection *connection, const berth_slot *slot,
                                   bool *changed) {
    berth_request *request = &connection->requests[slot->index];
    const berth_signature *model = connection->model;
    size_t size = model->input_count * sizeof *request->headers;
    *changed = !request->valid || !berth_wire_equal(request->headers, slot->frame, size);
    if (*changed) {
        forget(connection, request);
        /* Only our own copy is checked and used: the client can still write to the slot. */
        memcpy(request->headers, slot->frame, size);
    }
    for (size_t i = 0; i < model->input_count; i++) {
        berth_serve_input *input = &request->inputs[i];
        struct berth_room room = connection->layout.of[i];
        if (*changed)
            BERTH_TRY(berth_serve_input_read(
                &request->headers[i], &model->tensors[i], berth_channel_memory(connection->channel),
                (struct berth_room){slot->frame_offset + room.offset, room.size}, input));
        if (input->image)
            BERTH_TRY(berth_frame_to_tensor(input->image, &input->desc, connection->staging,
                                            room.offset, NULL));
    }
    request->valid = true;
    return BERTH_OK;
}

berth_status berth_connection_place(const berth_connection *connection, const berth_slot *slot,
                                    size_t output, const berth_tensor_info *tensor, void **data) {
    struct berth_room room = connection->layout.of[connection->model->input_count + output];
    BERTH_TRY(berth_room_check(room, tensor->name, tensor->size, "output_capacity"));
    berth_wire_shape shape = berth_wire_shape_of(tensor);
    berth_wire_update(&((berth_wire_reply *)slot->result)->outputs[output], &shape, sizeof shape);
    *data = (char *)slot->result + room.offset;
    return BERTH_OK;
}

berth_status berth_connection_reply(const berth_connection *connection, const berth_slot *slot,
                                    berth_status outcome) {
    berth_wire_verdict *verdict = &((berth_wire_reply *)slot->result)->verdict;
    if (outcome != BERTH_OK || verdict->refused)
        berth_verdict_write(outcome, verdict);
    return berth_channel_complete(connection->channel);
}

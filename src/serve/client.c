#include "core/frame.h"
#include "os/socket.h"
#include "os/thread.h"
#include "os/wait.h"
#include "serve/protocol.h"

#include <stdlib.h>
#include <string.h>

enum { DEFAULT_SLOTS = 2, DEFAULT_CAPACITY = 32 << 20, RETRY_NS = 10 * 1000 * 1000 };

/* The header that an input last had, which need not be checked again. */
typedef struct known_input {
    berth_wire_input header;
    size_t size;
    uint64_t request; /* the last that it was given for */
} known_input;

struct berth_client {
    berth_channel *channel;
    berth_signature model;
    berth_slot_layout layout;
    berth_slot slot; /* of the request that is being written, or number 0 */
    uint64_t submitted, collected;
    long process;
    bool has_results;
    berth_tensor_info declared[BERTH_SERVE_MAX_TENSORS], results[BERTH_SERVE_MAX_TENSORS];
    known_input inputs[BERTH_SERVE_MAX_TENSORS];
    berth_wire_welcome welcome;
};

static berth_status handshake(berth_client *self, berth_handle socket,
                              const berth_client_desc *desc) {
    self->process = berth_os_process_id();
    uint64_t deadline = berth_os_deadline(BERTH_SERVE_HANDSHAKE_NS);
    BERTH_TRY(
        berth_os_socket_receive(socket, &self->welcome, sizeof self->welcome, NULL, 0, deadline));
    self->model.tensors = self->declared;
    BERTH_TRY(berth_welcome_read(&self->welcome, &self->model));
    berth_wire_hello hello = {desc->input_capacity ? desc->input_capacity : DEFAULT_CAPACITY,
                              desc->output_capacity ? desc->output_capacity : DEFAULT_CAPACITY};
    BERTH_TRY(berth_slot_layout_compute(&self->model, hello, &self->layout));
    BERTH_TRY(berth_os_socket_send(socket, &hello, sizeof hello));
    berth_channel_desc ring = {sizeof ring, desc->slots ? desc->slots : DEFAULT_SLOTS,
                               self->layout.frame_size, self->layout.result_size};
    BERTH_TRY(berth_channel_offer(socket, &ring, &self->channel));
    berth_wire_verdict verdict;
    BERTH_TRY(berth_os_socket_receive(socket, &verdict, sizeof verdict, NULL, 0, deadline));
    return berth_verdict_read(&verdict);
}

static berth_status reach(const char *path, uint64_t timeout_ns, berth_handle *socket) {
    uint64_t deadline = berth_os_deadline(timeout_ns);
    for (;;) {
        berth_status status = berth_os_socket_connect(path, socket);
        if (status != BERTH_DISCONNECTED || berth_os_now_ns() >= deadline)
            return status;
        berth_os_sleep(RETRY_NS);
    }
}

berth_status berth_client_connect(const char *path, const berth_client_desc *desc,
                                  uint64_t timeout_ns, berth_client **client) {
    BERTH_REQUIRE(client);
    *client = NULL;
    BERTH_REQUIRE(path);
    static const berth_client_desc defaults = {.struct_size = sizeof defaults};
    desc = desc ? desc : &defaults;
    BERTH_TRY(berth_desc_check(desc, sizeof *desc));
    berth_handle socket = BERTH_NO_HANDLE;
    BERTH_TRY(BERTH_IN_CONTEXT(reach(path, timeout_ns, &socket), "%s", path));
    berth_client *self = calloc(1, sizeof *self);
    berth_status status = self ? handshake(self, socket, desc) : BERTH_NO_MEMORY();
    berth_os_handle_close(socket);
    if (status == BERTH_OK)
        *client = self;
    else
        berth_client_release(self);
    return BERTH_IN_CONTEXT(status, "%s", path);
}

void berth_client_release(berth_client *client) {
    /* After a fork, this would end the parent's connection. */
    if (client && client->process == berth_os_process_id())
        berth_channel_release(client->channel);
    free(client);
}

const berth_tensor_info *berth_client_input(const berth_client *client, size_t index) {
    return client && index < client->model.input_count ? &client->declared[index] : NULL;
}

const berth_tensor_info *berth_client_output(const berth_client *client, size_t index) {
    if (!client || index >= client->model.output_count)
        return NULL;
    return &client->declared[client->model.input_count + index];
}

static berth_status check_client(const berth_client *client) {
    BERTH_REQUIRE(client);
    if (client->process != berth_os_process_id())
        return BERTH_FAIL(BERTH_UNSUPPORTED, "this client was made before a fork: connect anew");
    return BERTH_OK;
}

static berth_status begin_input(berth_client *client, size_t input, void **data) {
    BERTH_REQUIRE(data);
    *data = NULL;
    BERTH_TRY(check_client(client));
    if (input >= client->model.input_count)
        return BERTH_FAIL(BERTH_INVALID_ARGUMENT, "there is no input %zu: the model has %zu", input,
                          client->model.input_count);
    return client->slot.number ? BERTH_OK
                               : berth_channel_acquire(client->channel, 0, &client->slot);
}

static berth_status put_input(berth_client *self, size_t index, const berth_wire_input *header,
                              void **data) {
    known_input *known = &self->inputs[index];
    struct berth_room room = self->layout.of[index];
    if (!known->request || !berth_wire_equal(header, &known->header, sizeof *header)) {
        berth_serve_input input;
        berth_status status = berth_serve_input_read(
            header, &self->declared[index], berth_client_memory(self),
            (struct berth_room){self->slot.frame_offset + room.offset, room.size}, &input);
        berth_image_release(input.image);
        BERTH_TRY(status);
        *known = (known_input){.header = *header, .size = input.size};
    }
    known->request = self->slot.number;
    berth_wire_update((berth_wire_input *)self->slot.frame + index, header, sizeof *header);
    *data = (char *)self->slot.frame + room.offset;
    return BERTH_OK;
}

berth_status berth_client_tensor(berth_client *client, size_t input, const int64_t *dims,
                                 size_t rank, void **data) {
    BERTH_TRY(begin_input(client, input, data));
    berth_tensor_info tensor = client->declared[input];
    if (dims)
        BERTH_TRY(berth_shape_apply(&client->declared[input], dims, rank, &tensor));
    else if (berth_shape_bytes(&tensor) == SIZE_MAX)
        return BERTH_FAIL(BERTH_INVALID_ARGUMENT, "\"%s\" has the shape %s, so it needs one given",
                          tensor.name, berth_shape_print(&tensor).text);
    return put_input(client, input, &(berth_wire_input){.shape = berth_wire_shape_of(&tensor)},
                     data);
}

berth_status berth_client_frame(berth_client *client, size_t input, const berth_image_desc *image,
                                const berth_frame_desc *desc, void **data, size_t *size) {
    BERTH_TRY(begin_input(client, input, data));
    BERTH_TRY(berth_desc_check(image, sizeof *image));
    berth_wire_input header = {.format = image->format,
                               .width = image->width,
                               .height = image->height,
                               .offset = image->offset};
    if (image->format == 0 || (image->depth | image->layers | image->levels) > 1 ||
        image->layout_count > BERTH_COUNT_OF(header.layouts))
        return BERTH_FAIL(BERTH_INVALID_ARGUMENT,
                          "a frame has a format, two dimensions and one level");
    for (; image->layouts && header.layout_count < image->layout_count; header.layout_count++)
        header.layouts[header.layout_count] = image->layouts[header.layout_count];
    if (desc) {
        berth_frame_desc whole;
        BERTH_TRY(berth_frame_desc_read(desc, &whole));
        memcpy(header.desc, &whole, sizeof header.desc);
        header.siting = whole.siting;
    }
    BERTH_TRY(put_input(client, input, &header, data));
    if (size)
        *size = client->inputs[input].size;
    return BERTH_OK;
}

berth_status berth_client_submit(berth_client *client) {
    BERTH_TRY(check_client(client));
    for (size_t i = 0; i < client->model.input_count; i++)
        if (client->inputs[i].request != client->submitted + 1)
            return BERTH_FAIL(BERTH_INVALID_ARGUMENT, "the request lacks the input \"%s\"",
                              client->declared[i].name);
    if (!client->slot.number)
        BERTH_TRY(berth_channel_acquire(client->channel, 0, &client->slot));
    BERTH_TRY(berth_channel_submit(client->channel));
    client->slot.number = 0;
    client->submitted++;
    return BERTH_OK;
}

static berth_status read_result(berth_client *self, const berth_slot *slot, size_t index) {
    berth_wire_shape shape = ((const berth_wire_reply *)slot->result)->outputs[index];
    /* Models often declare their outputs wrongly, so any shape will do. */
    berth_tensor_info any = *berth_client_output(self, index);
    any.rank = -1;
    berth_tensor_info *result = &self->results[index];
    BERTH_TRY(berth_shape_apply(&any, shape.dims, (size_t)shape.rank, result));
    struct berth_room room = self->layout.of[self->model.input_count + index];
    result->data = (char *)slot->result + room.offset;
    return berth_room_check(room, result->name, result->size, "output_capacity");
}

berth_status berth_client_collect(berth_client *client, uint64_t timeout_ns) {
    BERTH_TRY(check_client(client));
    client->has_results = false;
    if (client->collected == client->submitted)
        return BERTH_FAIL(BERTH_INVALID_ARGUMENT, "no request is on its way");
    berth_slot slot;
    berth_status status = berth_channel_collect(client->channel, timeout_ns, &slot);
    if (status == BERTH_TIMEOUT)
        return BERTH_FAIL(status, "timed out waiting for the server");
    if (status != BERTH_OK)
        return BERTH_IN_CONTEXT(BERTH_DISCONNECTED, "the connection to the server has ended");
    client->collected++;
    BERTH_TRY(berth_verdict_read(&((const berth_wire_reply *)slot.result)->verdict));
    for (size_t i = 0; i < client->model.output_count; i++)
        BERTH_TRY(read_result(client, &slot, i));
    client->has_results = true;
    return BERTH_OK;
}

const berth_tensor_info *berth_client_result(const berth_client *client, size_t index) {
    return berth_client_output(client, index) && client->has_results ? &client->results[index]
                                                                     : NULL;
}

berth_memory *berth_client_memory(const berth_client *client) {
    return client ? berth_channel_memory(client->channel) : NULL;
}

berth_handle berth_client_poll_handle(const berth_client *client) {
    return client ? berth_channel_poll_handle(client->channel) : BERTH_NO_HANDLE;
}

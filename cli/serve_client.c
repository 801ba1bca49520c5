#include "serve_client.h"

#include "ort/shape_guess.h"
#include "os/listener.h"
#include "os/wait.h"

#include <stdlib.h>
#include <string.h>

/* After this long without a request we sleep on the socket, which costs nothing until it rings. */
enum { IDLE_NS = 100 * 1000 * 1000 };
/* A client that sends nothing for this long no longer keeps the model's memory in use. */
enum { SILENT_MS = 4000 };
/* Up to this size, a tensor may be a shape or a setting, and costs next to nothing to copy. */
enum { SMALL_TENSOR = 256 };

typedef struct client {
    berth_cli_service *service;
    berth_connection connection;
    size_t inputs, outputs;
    /* For each slot, its inputs and then its outputs. An output stays from one run to the next, as
     * the guess of its shape. */
    OrtValue **values;
    bool shapes_vary, active;
    uint64_t answered, failed;
} client;

/* Indices are checked and then used, so nobody must change them in between. */
static bool is_shared(const client *self, const berth_tensor_info *tensor) {
    const berth_element_info *element = berth_element_describe(tensor->type);
    return self->service->in_place && tensor->size > SMALL_TENSOR &&
           (element->kind == 'f' || (element->kind != 'b' && element->size == 1));
}

static berth_status bind_inputs(const client *self, const berth_slot *slot, OrtValue **values) {
    const berth_connection *connection = &self->connection;
    for (size_t i = 0; i < self->inputs; i++) {
        const berth_serve_input *input = &connection->requests[slot->index].inputs[i];
        berth_tensor_info tensor = input->tensor;
        if (input->image || !is_shared(self, &tensor)) {
            tensor.data =
                (char *)berth_memory_data(connection->staging) + connection->layout.of[i].offset;
            if (!input->image)
                memcpy(tensor.data, input->tensor.data, tensor.size);
        }
        if (!values[i])
            BERTH_TRY(berth_host_value_wrap(self->service->model, &tensor, &values[i]));
    }
    return BERTH_OK;
}

static berth_status deliver(const client *self, const berth_slot *slot, size_t output,
                            OrtValue **value) {
    berth_tensor_info tensor;
    void *room = NULL;
    BERTH_TRY(berth_host_value_view(self->service->model, output, *value, &tensor));
    BERTH_TRY(berth_connection_place(&self->connection, slot, output, &tensor, &room));
    if (tensor.data != room && tensor.size > 0)
        memcpy(room, tensor.data, tensor.size);
    /* Any other is made afresh, since ONNX Runtime may have let it share an input's memory. */
    bool next_in_place = !self->shapes_vary && is_shared(self, &tensor);
    if (tensor.data == room && next_in_place)
        return BERTH_OK;
    berth_host_values_release(value, 1);
    tensor.data = room;
    return next_in_place ? berth_host_value_wrap(self->service->model, &tensor, value) : BERTH_OK;
}

typedef struct attempt {
    const client *client;
    OrtValue **values;
    bool guessed_wrong;
} attempt;

/* A berth_shape_attempt. */
static OrtStatus *attempt_run(void *argument, bool *guess) {
    attempt *run = argument;
    const client *self = run->client;
    const berth_host_model *model = self->service->model;
    OrtValue **outputs = run->values + self->inputs;
    run->guessed_wrong = !*guess;
    if (run->guessed_wrong)
        berth_host_values_release(outputs, self->outputs);
    *guess = false;
    for (size_t i = 0; i < self->outputs; i++)
        *guess = *guess || outputs[i];
    return ort->Run(model->session, NULL, model->names, (const OrtValue *const *)run->values,
                    self->inputs, model->names + self->inputs, self->outputs, outputs);
}

static berth_status run_model(client *self, OrtValue **values) {
    attempt run = {self, values, false};
    ORT_TRY(berth_run_guessing_shapes(ort, attempt_run, &run));
    self->shapes_vary = self->shapes_vary || run.guessed_wrong;
    return BERTH_OK;
}

static berth_status answer(client *self, const berth_slot *slot, OrtValue **values) {
    bool changed = false;
    BERTH_TRY(berth_connection_read(&self->connection, slot, &changed));
    if (changed)
        berth_host_values_release(values, self->inputs + self->outputs);
    BERTH_TRY(bind_inputs(self, slot, values));
    BERTH_TRY(run_model(self, values));
    for (size_t i = 0; i < self->outputs; i++)
        BERTH_TRY(deliver(self, slot, i, &values[self->inputs + i]));
    return BERTH_OK;
}

/* ONNX Runtime and Berth give their memory back only at the end of a run that asks for it. One that
 * is terminated from the start needs no inputs and computes nothing. */
static void give_memory_back(const berth_cli_service *service) {
    const berth_host_model *model = service->model;
    OrtRunOptions *options = NULL;
    OrtValue *output = NULL;
    if (berth_host_check(ort->CreateRunOptions(&options)) == BERTH_OK &&
        berth_host_check(ort->RunOptionsSetTerminate(options)) == BERTH_OK &&
        berth_host_check(ort->AddRunConfigEntry(options, "memory.enable_memory_arena_shrinkage",
                                                "cpu:0")) == BERTH_OK)
        ort->ReleaseStatus(ort->Run(model->session, options, model->names, NULL, 0,
                                    model->names + model->signature.input_count, 1, &output));
    ort->ReleaseValue(output);
    ort->ReleaseRunOptions(options);
}

static void set_active(client *self, bool active) {
    if (active == self->active)
        return;
    self->active = active;
    if (active)
        self->service->active_clients++;
    else if (--self->service->active_clients == 0)
        give_memory_back(self->service);
}

static berth_status next_request(client *self, uint64_t *last, berth_slot *slot) {
    berth_channel *channel = self->connection.channel;
    uint64_t asleep_since = 0;
    for (uint64_t patience = IDLE_NS;;) {
        uint64_t taken = self->answered + self->failed;
        if (*last == UINT64_MAX && berth_os_stop_requested()) {
            BERTH_TRY(berth_semaphore_value(berth_channel_ready(channel), last));
            *last = *last < taken + self->connection.slots ? *last : taken + self->connection.slots;
        }
        if (taken >= *last)
            return BERTH_DISCONNECTED;
        berth_status status = berth_channel_receive(channel, patience, slot);
        if (status != BERTH_TIMEOUT)
            return status;
        if (patience > 0) {
            patience = 0;
            asleep_since = berth_os_now_ns();
            continue;
        }
        int64_t left_ms = SILENT_MS - (int64_t)((berth_os_now_ns() - asleep_since) / 1000000);
        if (left_ms <= 0)
            set_active(self, false);
        berth_os_wait_either(berth_channel_poll_handle(channel), self->service->stop,
                             self->active ? (int)left_ms : -1);
    }
}

static void serve(client *self) {
    size_t count = self->inputs + self->outputs;
    uint64_t last = UINT64_MAX;
    berth_slot slot;
    while (next_request(self, &last, &slot) == BERTH_OK) {
        set_active(self, true);
        OrtValue **values = self->values + slot.index * count;
        berth_status status = answer(self, &slot, values);
        if (status != BERTH_OK)
            berth_host_values_release(values, count);
        ++*(status == BERTH_OK ? &self->answered : &self->failed);
        if (berth_connection_reply(&self->connection, &slot, status) != BERTH_OK)
            break;
    }
}

void berth_cli_serve_client(berth_cli_service *service, berth_handle socket) {
    const berth_signature *model = &service->model->signature;
    client self = {service, .inputs = model->input_count, .outputs = model->output_count};
    if (berth_connection_open(socket, model, service->limits, &self.connection) == BERTH_OK) {
        size_t count = self.connection.slots * (self.inputs + self.outputs);
        self.values = calloc(count, sizeof(OrtValue *));
        if (self.values)
            serve(&self);
        berth_host_values_release(self.values, count);
        free(self.values);
    }
    berth_connection_close(&self.connection);
    service->answered += self.answered;
    service->failed += self.failed;
    set_active(&self, false);
}

#include "os/listener.h"
#include "os/thread.h"
#include "os/wait.h"
#include "report.h"
#include "serve_client.h"

#include <stdlib.h>
#include <string.h>

enum { DEFAULT_CLIENTS = 64, MOST_CLIENTS = 4096, DEFAULT_SLOTS = 16, DEFAULT_BYTES = 1 << 30 };
enum { BACK_OFF_NS = 10 * 1000 * 1000 };

/* Each client has a thread, so that none waits for another. */
typedef struct client_thread {
    berth_cli_service *service;
    berth_handle socket;
    pthread_t thread;
    bool started;
    atomic_bool running;
} client_thread;

typedef struct server {
    berth_cli_service service;
    berth_os_listener listener;
    client_thread *threads;
    size_t max_clients;
    uint64_t clients, refused;
} server;

static void *run_client_thread(void *argument) {
    client_thread *self = argument;
    berth_cli_serve_client(self->service, self->socket);
    berth_os_handle_close(self->socket);
    atomic_store(&self->running, false);
    return NULL;
}

static void join_thread(client_thread *self) {
    if (self->started)
        pthread_join(self->thread, NULL);
    self->started = false;
}

static berth_status start_client_thread(server *self, berth_handle socket) {
    for (client_thread *entry = self->threads; entry < self->threads + self->max_clients; entry++) {
        if (atomic_load(&entry->running))
            continue;
        join_thread(entry);
        *entry = (client_thread){&self->service, socket, .started = true, .running = true};
        berth_status status =
            berth_os_thread_start("berth-client", run_client_thread, entry, &entry->thread);
        if (status != BERTH_OK)
            *entry = (client_thread){0};
        return status;
    }
    return BERTH_FAIL(BERTH_FAILED, "it has as many clients as its --max-clients, %zu",
                      self->max_clients);
}

static void accept_until_stopped(server *self) {
    for (;;) {
        berth_os_wait_either(self->listener.socket, self->service.stop, -1);
        if (berth_os_stop_requested())
            return;
        berth_handle socket = BERTH_NO_HANDLE;
        if (berth_os_listener_accept(&self->listener, &socket) != BERTH_OK) {
            /* Out of handles, perhaps: the client stays in the queue until some are free. */
            berth_os_sleep(BACK_OFF_NS);
        } else if (start_client_thread(self, socket) == BERTH_OK) {
            self->clients++;
        } else {
            berth_connection_refuse(socket);
            berth_os_handle_close(socket);
            self->refused++;
        }
    }
}

/* Our own kernels take no address from a float. ONNX Runtime's may, as when they sort. */
static berth_status decide_in_place(berth_cli_service *service) {
    json_t *regions = json_array();
    json_t *left = json_array();
    berth_status status = berth_cli_model_placement(service->model, regions, left);
    service->in_place = json_array_size(left) == 0;
    json_decref(regions);
    json_decref(left);
    return status;
}

/* ONNX Runtime's arena never gives back its first block, so no request may decide its size. */
static berth_status start_arena(const berth_host_model *model) {
    OrtAllocator *arena = NULL;
    void *first = NULL;
    ORT_TRY(ort->CreateAllocator(model->session, model->cpu_memory, &arena));
    berth_status status = berth_host_check(ort->AllocatorAlloc(arena, 1, &first));
    if (first)
        arena->Free(arena, first);
    ort->ReleaseAllocator(arena);
    return status;
}

static berth_status configure(server *self, const berth_cli_arguments *arguments, unsigned *mode) {
    berth_serve_limits *limits = &self->service.limits;
    BERTH_TRY(berth_cli_number(arguments, "max-clients", 1, MOST_CLIENTS, &self->max_clients));
    BERTH_TRY(berth_cli_number(arguments, "max-slots", 1, BERTH_CHANNEL_MAX_SLOTS, &limits->slots));
    BERTH_TRY(berth_cli_number(arguments, "max-bytes", 1, (size_t)1 << 40, &limits->bytes));
    int access = 0;
    BERTH_TRY(berth_cli_choice(arguments, "access", "owner|group|everyone", &access));
    *mode = (unsigned[]){0600, 0660, 0666}[access];
    BERTH_TRY(berth_welcome_write(&self->service.model->signature, &(berth_wire_welcome){0}));
    return decide_in_place(&self->service);
}

static berth_status serve(const berth_host_runtime *runtime, const berth_host_model *model,
                          const berth_cli_arguments *arguments, json_t *report) {
    (void)runtime;
    server self = {{model, .limits = {DEFAULT_SLOTS, DEFAULT_BYTES}},
                   .max_clients = DEFAULT_CLIENTS};
    const char *path = berth_cli_value(arguments, "socket");
    unsigned mode = 0;
    BERTH_TRY(configure(&self, arguments, &mode));
    BERTH_TRY(start_arena(model));
    berth_os_handle_limit_raise();
    BERTH_TRY(berth_os_stop_catch(&self.service.stop));
    BERTH_TRY(BERTH_IN_CONTEXT(berth_os_listener_open(path, mode, &self.listener), "%s", path));
    self.threads = calloc(self.max_clients, sizeof *self.threads);
    if (self.threads) {
        (void)fprintf(stderr, "Serving on %s; Ctrl-C or SIGTERM stops\n", path);
        accept_until_stopped(&self);
    }
    berth_os_listener_close(&self.listener);
    if (!self.threads)
        return BERTH_NO_MEMORY();
    for (size_t i = 0; i < self.max_clients; i++)
        join_thread(&self.threads[i]);
    free(self.threads);
    json_object_update_new(report, json_pack("{sI sI sI sI}", "clients", (json_int_t)self.clients,
                                             "refused_clients", (json_int_t)self.refused,
                                             "requests", (json_int_t)self.service.answered,
                                             "failed_requests", (json_int_t)self.service.failed));
    return BERTH_OK;
}

static berth_status run(const berth_cli_arguments *arguments, json_t *report) {
    if (!berth_cli_value(arguments, "socket"))
        return BERTH_FAIL(BERTH_INVALID_ARGUMENT, "say where to listen, with --socket PATH");
    return berth_cli_with_model(arguments, serve, report);
}

static void print(const json_t *report) {
    printf("Answered %.0f requests from %.0f clients; %.0f requests failed, and %.0f clients were "
           "turned away.\n",
           berth_cli_number_in(report, "requests"), berth_cli_number_in(report, "clients"),
           berth_cli_number_in(report, "failed_requests"),
           berth_cli_number_in(report, "refused_clients"));
}

static const berth_cli_option options[] = {
    {"socket", 's', "PATH", "where to listen; required"},
    {"access", 0, "owner|group|everyone", "who may connect; default: owner"},
    {"max-clients", 0, "N", "at once; default: 64"},
    {"max-slots", 0, "N", "in a client's ring; default: 16"},
    {"max-bytes", 0, "SIZE", "of a client's ring; default: 1G"},
    {0},
};

const berth_cli_command berth_cli_serve = {
    .name = "serve",
    .operands = "MODEL",
    .fewest_operands = 1,
    .most_operands = 1,
    .summary = "Serve a model to other processes, through shared memory",
    .details = "SIGTERM or Ctrl-C finishes the requests that have been submitted, and then exits.",
    .options = {options, berth_cli_model_options, berth_cli_runtime_options},
    .run = run,
    .print = print,
};

/* Counting requests, and the server's account of itself. */
#include "../report.h"
#include "os/listener.h"
#include "os/wait.h"
#include "server.h"

#include <berth/ort.h>

#include <stdlib.h>

/* Rates and quantiles are of the samples from this long ago on. */
static const uint64_t window_ns = UINT64_C(10) * 1000 * 1000 * 1000;

void berth_server_tally_add(berth_server_tally *tally, const berth_server_request *request) {
    if (request->status != BERTH_OK) {
        ++*(request->status == BERTH_DISCONNECTED ? &tally->cancelled : &tally->failed);
        return;
    }
    struct berth_server_sample sample = {request->ended_ns,
                                         request->started_ns - request->arrived_ns,
                                         request->ended_ns - request->started_ns};
    tally->samples[tally->answered++ % BERTH_SERVER_SAMPLES] = sample;
    tally->batched += request->batched;
    tally->queue_ns += sample.queue_ns;
    tally->run_ns += sample.run_ns;
}

static double seconds(uint64_t ns) {
    return (double)ns / 1e9;
}

static int compare(const void *one, const void *other) {
    uint64_t a = *(const uint64_t *)one;
    uint64_t b = *(const uint64_t *)other;
    return (a > b) - (a < b);
}

static json_t *describe_times(uint64_t *recent, size_t count, uint64_t total_ns) {
    qsort(recent, count, sizeof *recent, compare);
    return json_pack("{so? so? sf}", "median", count ? json_real(seconds(recent[count / 2])) : NULL,
                     "p99", count ? json_real(seconds(recent[count * 99 / 100])) : NULL, "total",
                     seconds(total_ns));
}

static json_t *describe_tally(const berth_server_tally *tally, uint64_t since_ns, uint64_t now) {
    uint64_t queue[BERTH_SERVER_SAMPLES];
    uint64_t run[BERTH_SERVER_SAMPLES];
    uint64_t start = now - since_ns > window_ns ? now - window_ns : since_ns;
    uint64_t oldest = now;
    size_t count = 0;
    for (size_t i = 0; i < BERTH_SERVER_SAMPLES; i++) {
        const struct berth_server_sample *sample = &tally->samples[i];
        if (sample->end_ns <= start)
            continue;
        oldest = sample->end_ns < oldest ? sample->end_ns : oldest;
        queue[count] = sample->queue_ns;
        run[count++] = sample->run_ns;
    }
    double rate =
        (double)count / seconds(1 + now - (count == BERTH_SERVER_SAMPLES ? oldest : start));
    return json_pack("{sI sI sI sI sf so so}", "requests", (json_int_t)tally->answered,
                     "failed_requests", (json_int_t)tally->failed, "cancelled_requests",
                     (json_int_t)tally->cancelled, "batched_requests", (json_int_t)tally->batched,
                     "requests_per_second", rate, "queue_seconds",
                     describe_times(queue, count, tally->queue_ns), "run_seconds",
                     describe_times(run, count, tally->run_ns));
}

static json_t *describe_model(const berth_server *server, const berth_server_model *model,
                              uint64_t now) {
    json_int_t clients = 0;
    for (const berth_server_client *client = server->clients; client; client = client->next)
        clients += client->model == model;
    json_t *object =
        json_pack("{so so sI sI sb sI sI so?}", "name", berth_cli_text(model->name), "path",
                  berth_cli_text(model->path), "clients", clients, "batch_size",
                  (json_int_t)model->version->batching.size, "batch_on_trial",
                  !model->version->batching.settled, "reloads", (json_int_t)model->reloads,
                  "failed_reloads", (json_int_t)model->failed_reloads, "last_error",
                  *model->last_error ? berth_cli_text(model->last_error) : NULL);
    json_object_update_new(object, describe_tally(&model->tally, server->started_ns, now));
    return object;
}

static json_t *describe_client(const berth_server_client *client, uint64_t now) {
    json_t *object =
        json_pack("{sI sI so}", "id", (json_int_t)client->id, "pid", (json_int_t)client->process,
                  "model", berth_cli_text(client->model->name));
    json_object_update_new(object, describe_tally(&client->tally, client->connected_ns, now));
    return object;
}

json_t *berth_server_describe(berth_server *server) {
    json_t *models = json_array();
    json_t *clients = json_array();
    json_int_t resident = (json_int_t)berth_os_resident_bytes();
    pthread_mutex_lock(&server->lock);
    uint64_t now = berth_os_now_ns();
    uint64_t oldest = now;
    for (size_t i = 0; i < server->model_count; i++)
        json_array_append_new(models, describe_model(server, &server->models[i], now));
    for (const berth_server_client *client = server->clients; client; client = client->next) {
        json_array_insert_new(clients, 0, describe_client(client, now));
        if (client->has_request && client->request.arrived_ns < oldest)
            oldest = client->request.arrived_ns;
    }
    json_t *description = json_pack(
        "{ss so sf sI sI sI sI sI sf sI sI so so}", "version", BERTH_VERSION, "device",
        berth_cli_text(server->device), "uptime_seconds", seconds(now - server->started_ns),
        "resident_bytes", resident, "copied_bytes", (json_int_t)berth_ep_copied_bytes(), "runs",
        (json_int_t)server->runner_count, "running", (json_int_t)server->running, "queued",
        (json_int_t)server->queued, "oldest_request_seconds", seconds(now - oldest), "connections",
        (json_int_t)server->connections, "refusals", (json_int_t)server->refusals, "models", models,
        "clients", clients);
    pthread_mutex_unlock(&server->lock);
    return description;
}

#include "command.h"
#include "report.h"
#include "serve/query.h"

#include <berth/memory.h>

enum { NS_PER_SECOND = 1000 * 1000 * 1000, MOST_SECONDS = 1000 * 1000, DEFAULT_STALL = 60 };

static bool for_prometheus;

static berth_status fetch(const char *path, uint64_t wait_ns, json_t *report) {
    berth_call *call = NULL;
    berth_memory *text = NULL;
    berth_status status = berth_call_open(path, wait_ns, &call);
    if (status == BERTH_OK)
        status = berth_call_status(call, &text);
    berth_call_close(call);
    BERTH_TRY(status == BERTH_TIMEOUT ? BERTH_FAIL(status, "the server does not answer") : status);
    json_t *description = json_loadb(berth_memory_data(text), berth_memory_size(text), 0, NULL);
    berth_memory_release(text);
    if (json_object_update_new(report, description) != 0)
        return BERTH_FAIL(BERTH_FAILED, "the server's account of itself is malformed");
    return BERTH_OK;
}

static berth_status run(const berth_cli_arguments *arguments, json_t *report) {
    const char *path = berth_cli_value(arguments, "socket");
    if (!path)
        return BERTH_FAIL(BERTH_INVALID_ARGUMENT, "say where the server is, with --socket PATH");
    for_prometheus = berth_cli_value(arguments, "prometheus");
    if (for_prometheus && berth_cli_value(arguments, "json"))
        return BERTH_FAIL(BERTH_INVALID_ARGUMENT, "give --prometheus or --json, and not both");
    size_t wait = 0;
    size_t stall = DEFAULT_STALL;
    BERTH_TRY(berth_cli_number(arguments, "wait", 0, MOST_SECONDS, &wait));
    BERTH_TRY(berth_cli_number(arguments, "stall", 0, MOST_SECONDS, &stall));
    BERTH_TRY(BERTH_IN_CONTEXT(fetch(path, wait * NS_PER_SECOND, report), "%s", path));
    double oldest = berth_cli_number_in(report, "oldest_request_seconds");
    /* Metrics are most needed when the server is in trouble. */
    if (oldest > (double)stall && !for_prometheus)
        return BERTH_FAIL(BERTH_FAILED,
                          "%s: a request has been under way for %.1f s, which is above --stall %zu",
                          path, oldest, stall);
    return BERTH_OK;
}

typedef struct metric {
    const char *key, *name, *type, *help;
} metric;

static const metric server_metrics[] = {
    {"uptime_seconds", "uptime_seconds", "gauge", "Time since the server began to listen."},
    {"resident_bytes", "resident_bytes", "gauge", "Resident memory, with the rings' pages."},
    {"copied_bytes", "copied_bytes_total", "counter",
     "Bytes that runs have moved to or from the device, or rearranged."},
    {"runs", "runs", "gauge", "Runs that can be in progress at once."},
    {"running", "running", "gauge", "Runs in progress."},
    {"queued", "queued", "gauge", "Clients that wait for a run."},
    {"oldest_request_seconds", "oldest_request_seconds", "gauge",
     "Age of the oldest request that is queued or running."},
    {"connections", "connections_total", "counter", "Clients that have connected."},
    {"refusals", "refusals_total", "counter", "Clients and memories that were turned away."},
};

static const metric model_metrics[] = {
    {"clients", "clients", "gauge", "Clients that are connected."},
    {"requests", "requests_total", "counter", "Requests that were answered."},
    {"failed_requests", "failed_requests_total", "counter", "Requests that failed."},
    {"cancelled_requests", "cancelled_requests_total", "counter", "Requests that were skipped."},
    {"batched_requests", "batched_requests_total", "counter", "Requests that ran in a batch."},
    {"batch_size", "batch_size", "gauge", "The largest batch that is in use."},
    {"reloads", "reloads_total", "counter", "Reloads that succeeded."},
    {"failed_reloads", "failed_reloads_total", "counter", "Reloads that failed."},
    {"queue_seconds", "queue_seconds", "summary", "Time that a request waited for a run."},
    {"run_seconds", "run_seconds", "summary", "Time that a request's conversion and run took."},
};

static void put_heading(const metric *of) {
    printf("# HELP berth_%s %s\n# TYPE berth_%s %s\n", of->name, of->help, of->name, of->type);
}

static void put_sample(const metric *of, const char *suffix, const json_t *model,
                       const char *more_labels, const json_t *value) {
    printf("berth_%s%s{model=\"", of->name, suffix);
    for (const char *c = berth_cli_string_in(model, "name"); *c; c++)
        printf(*c == '\n' ? "\\n" : *c == '"' || *c == '\\' ? "\\%c" : "%c", *c);
    printf("\"%s} ", more_labels);
    printf(json_is_number(value) ? "%.15g\n" : "NaN\n", json_number_value(value));
}

static void print_prometheus(const json_t *report) {
    for (const metric *of = server_metrics; of < server_metrics + BERTH_COUNT_OF(server_metrics);
         of++) {
        put_heading(of);
        printf("berth_%s %.15g\n", of->name, berth_cli_number_in(report, of->key));
    }
    for (const metric *of = model_metrics; of < model_metrics + BERTH_COUNT_OF(model_metrics);
         of++) {
        put_heading(of);
        size_t i = 0;
        const json_t *model = NULL;
        json_array_foreach(json_object_get(report, "models"), i, model) {
            const json_t *value = json_object_get(model, of->key);
            if (!json_is_object(value)) {
                put_sample(of, "", model, "", value);
                continue;
            }
            put_sample(of, "", model, ",quantile=\"0.5\"", json_object_get(value, "median"));
            put_sample(of, "", model, ",quantile=\"0.99\"", json_object_get(value, "p99"));
            put_sample(of, "_sum", model, "", json_object_get(value, "total"));
            put_sample(of, "_count", model, "", json_object_get(model, "requests"));
        }
    }
}

#define TALLY_HEADING "  requests   failed  per second  queue ms    p99    run ms    p99  model\n"

static void put_tally(const json_t *tally, const char *name) {
    printf("%10.0f %8.0f %11.1f", berth_cli_number_in(tally, "requests"),
           berth_cli_number_in(tally, "failed_requests"),
           berth_cli_number_in(tally, "requests_per_second"));
    for (int i = 0; i < 2; i++) {
        const json_t *times = json_object_get(tally, i ? "run_seconds" : "queue_seconds");
        if (json_is_number(json_object_get(times, "median")))
            printf(" %9.2f %6.1f", 1e3 * berth_cli_number_in(times, "median"),
                   1e3 * berth_cli_number_in(times, "p99"));
        else
            printf(" %9s %6s", "-", "-");
    }
    printf("  ");
    berth_cli_put_text(name, stdout);
    printf("\n");
}

static void print_for_people(const json_t *report) {
    printf("Up for %.0f s on ", berth_cli_number_in(report, "uptime_seconds"));
    berth_cli_put_text(berth_cli_string_in(report, "device"), stdout);
    printf(", in %.0f MiB. %.0f of %.0f runs are busy, %.0f clients are queued, and %.0f have been "
           "refused.\n\nclients   batch" TALLY_HEADING,
           berth_cli_number_in(report, "resident_bytes") / (1 << 20),
           berth_cli_number_in(report, "running"), berth_cli_number_in(report, "runs"),
           berth_cli_number_in(report, "queued"), berth_cli_number_in(report, "refusals"));
    size_t i = 0;
    const json_t *each = NULL;
    json_array_foreach(json_object_get(report, "models"), i, each) {
        printf("%7.0f %7.0f", berth_cli_number_in(each, "clients"),
               berth_cli_number_in(each, "batch_size"));
        put_tally(each, berth_cli_string_in(each, "name"));
        if (!*berth_cli_string_in(each, "last_error"))
            continue;
        printf("%17slast error: ", "");
        berth_cli_put_text(berth_cli_string_in(each, "last_error"), stdout);
        printf("\n");
    }
    json_array_foreach(json_object_get(report, "clients"), i, each) {
        printf("%s%7.0f %7.0f", i ? "" : "\n client     pid" TALLY_HEADING,
               berth_cli_number_in(each, "id"), berth_cli_number_in(each, "pid"));
        put_tally(each, berth_cli_string_in(each, "model"));
    }
}

static void print(const json_t *report) {
    (for_prometheus ? print_prometheus : print_for_people)(report);
}

static const berth_cli_option options[] = {
    {"socket", 's', "PATH", "where `berth serve` listens; required"},
    {"prometheus", 0, NULL, "print metrics in Prometheus's text format"},
    {"wait", 0, "SECONDS", "for a server that is still starting; default: 0"},
    {"stall", 0, "SECONDS", "fail if a request is older; default: 60"},
    {0},
};

const berth_cli_command berth_cli_status = {
    .name = "status",
    .operands = "",
    .summary = "Show what `berth serve` is doing",
    .details = "It fails if the server does not answer or has stalled, and so is a health check.",
    .options = {options},
    .run = run,
    .print = print,
};

#include "explain_events.h"
#include "os/wait.h"
#include "report.h"
#include "runner.h"
#include "verdict.h"

#include <string.h>

enum { MOST_RUNS = 15, ENOUGH_NS = 1000 * 1000 * 1000 };

/* Gives each layer of the last run its median over those runs that had as many layers. */
static void merge_runs(const berth_cli_events *runs, size_t count, json_t *report) {
    json_t *layers = runs[count - 1].layers;
    for (size_t i = 0; i < json_array_size(layers); i++) {
        double times[MOST_RUNS];
        size_t found = 0;
        for (size_t run = 0; run < count; run++)
            if (json_array_size(runs[run].layers) == json_array_size(layers))
                times[found++] =
                    berth_cli_number_in(json_array_get(runs[run].layers, i), "microseconds");
        json_object_set_new(json_array_get(layers, i), "microseconds",
                            json_real(berth_cli_quantile(times, found, 0.5)));
    }
    json_object_set(report, "layers", layers);
    json_object_set(report, "copies", runs[count - 1].copies);
}

static berth_status time_layers(berth_cli_runner *runner, json_t *report) {
    BERTH_TRY(berth_cli_runner_run(runner));
    berth_cli_events_release(berth_cli_events_take());
    berth_cli_events runs[MOST_RUNS];
    size_t count = 0;
    berth_status status = BERTH_OK;
    uint64_t end = berth_os_deadline(ENOUGH_NS);
    do {
        berth_cli_progress("Timing the layers: run %zu", count + 1);
        status = berth_cli_runner_run(runner);
        runs[count++] = berth_cli_events_take();
    } while (status == BERTH_OK && count < MOST_RUNS && berth_os_now_ns() < end);
    merge_runs(runs, count, report);
    while (count > 0)
        berth_cli_events_release(runs[--count]);
    return status;
}

static berth_status use_model(const berth_host_runtime *runtime, const berth_host_model *model,
                              const berth_cli_arguments *arguments, json_t *report) {
    (void)runtime;
    berth_cli_runner runner;
    berth_status status = berth_cli_runner_open(model, arguments, true, report, &runner);
    if (status == BERTH_OK)
        status = berth_cli_verdict_make(model, report);
    if (status == BERTH_OK)
        status = time_layers(&runner, report);
    berth_cli_runner_close(&runner);
    return status;
}

static berth_status run(const berth_cli_arguments *arguments, json_t *report) {
    berth_cli_events_start();
    berth_status status = berth_cli_with_model(arguments, use_model, report);
    berth_cli_events_stop();
    return status;
}

/* Counts one more of that text, which it takes. */
static void tally(json_t *counts, json_t *text) {
    const char *key = json_string_value(text);
    json_object_set_new(counts, key,
                        json_integer(json_integer_value(json_object_get(counts, key)) + 1));
    json_decref(text);
}

/* Prints each line once, in the order in which they first came, and releases them. */
static void print_tally(json_t *lines) {
    for (void *at = json_object_iter(lines); at; at = json_object_iter_next(lines, at)) {
        json_int_t count = json_integer_value(json_object_iter_value(at));
        printf("  ");
        berth_cli_put_text(json_object_iter_key(at), stdout);
        if (count > 1)
            printf(" (%lld times)", count);
        printf("\n");
    }
    json_decref(lines);
}

static json_t *describe_region(const json_t *nodes) {
    json_t *counts = json_object();
    for (size_t i = 0; i < json_array_size(nodes); i++)
        tally(counts, json_incref(json_object_get(json_array_get(nodes, i), "type")));
    json_t *line = json_string("");
    for (void *at = json_object_iter(counts); at && line; at = json_object_iter_next(counts, at)) {
        json_t *longer = json_sprintf(
            "%s%s%lld %s", json_string_value(line), json_string_length(line) ? ", " : "",
            json_integer_value(json_object_iter_value(at)), json_object_iter_key(at));
        json_decref(line);
        line = longer;
    }
    json_decref(counts);
    return line;
}

static void print_layers(const json_t *layers) {
    double total = 0;
    int width = 0;
    for (size_t i = 0; i < json_array_size(layers); i++) {
        const json_t *layer = json_array_get(layers, i);
        int length = (int)strlen(berth_cli_string_in(layer, "kernel"));
        total += berth_cli_number_in(layer, "microseconds");
        width = length > width ? length : width;
    }
    printf("\nLayers: %zu, in %.1f us\n", json_array_size(layers), total);
    for (size_t i = 0; i < json_array_size(layers); i++) {
        const json_t *layer = json_array_get(layers, i);
        double time = berth_cli_number_in(layer, "microseconds");
        printf("%10.1f us %5.1f%%  %-*s  ", time, total > 0 ? 100 * time / total : 0, width,
               berth_cli_string_in(layer, "kernel"));
        berth_cli_put_text(berth_cli_string_in(layer, "name"), stdout);
        printf("\n");
    }
}

static void print(const json_t *report) {
    berth_cli_verdict_print(report);
    berth_cli_runner_print_inputs(report);
    const json_t *regions = json_object_get(report, "regions");
    printf("\nRegions that Berth runs: %zu\n", json_array_size(regions));
    json_t *lines = json_object();
    for (size_t i = 0; i < json_array_size(regions); i++)
        tally(lines, describe_region(json_array_get(regions, i)));
    print_tally(lines);
    print_layers(json_object_get(report, "layers"));

    printf("\nNodes left to ONNX Runtime: %zu\n",
           json_array_size(json_object_get(report, "declined")));
    json_t *groups = berth_cli_declined_groups(report);
    for (size_t i = 0; i < json_array_size(groups); i++) {
        printf("  ");
        berth_cli_declined_group_print(json_array_get(groups, i));
    }
    json_decref(groups);

    const json_t *copies = json_object_get(report, "copies");
    printf("\nCopies in each run: %zu\n", json_array_size(copies));
    lines = json_object();
    for (size_t i = 0; i < json_array_size(copies); i++) {
        const json_t *copy = json_array_get(copies, i);
        tally(lines, json_sprintf("%.0f bytes %s", berth_cli_number_in(copy, "bytes"),
                                  berth_cli_string_in(copy, "what")));
    }
    print_tally(lines);
}

const berth_cli_command berth_cli_explain = {
    .name = "explain",
    .operands = "MODEL [INPUT...]",
    .fewest_operands = 1,
    .most_operands = SIZE_MAX,
    .summary = "Show what Berth runs and with which kernels, what it declines, and what it copies",
    .details = BERTH_CLI_INPUTS_HELP " An input that has no file is made up.",
    .options = {berth_cli_made_up_options, berth_cli_model_options, berth_cli_picture_options,
                berth_cli_runtime_options},
    .run = run,
    .print = print,
};

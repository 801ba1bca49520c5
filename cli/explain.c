#include "explain_events.h"
#include "os/wait.h"
#include "report.h"
#include "runner.h"

#include <string.h>

enum { MOST_RUNS = 15, ENOUGH_NS = 1000 * 1000 * 1000 };

static berth_status place_nodes(const berth_host_model *model, json_t *report) {
    json_object_update_new(report, json_pack("{s[] s[]}", "regions", "declined"));
    json_t *declined = json_object_get(report, "declined");
    BERTH_TRY(berth_cli_model_placement(model, json_object_get(report, "regions"), declined));
    berth_cli_events events = berth_cli_events_take();
    for (size_t i = 0; i < json_array_size(declined); i++)
        json_object_set_new(json_array_get(declined, i), "reason",
                            json_string("it is inside a subgraph or a function, which ONNX Runtime "
                                        "runs whole"));
    berth_cli_events_give_reasons(events, declined);
    berth_cli_events_release(events);
    return BERTH_OK;
}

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
        status = place_nodes(model, report);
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

static void print_region(size_t number, const json_t *nodes) {
    json_t *counts = json_object();
    for (size_t i = 0; i < json_array_size(nodes); i++) {
        const char *type = berth_cli_string_in(json_array_get(nodes, i), "type");
        json_object_set_new(counts, type,
                            json_integer(json_integer_value(json_object_get(counts, type)) + 1));
    }
    printf("  %zu:", number);
    const char *separator = " ";
    for (void *at = json_object_iter(counts); at; at = json_object_iter_next(counts, at)) {
        printf("%s%lld ", separator, json_integer_value(json_object_iter_value(at)));
        berth_cli_put_text(json_object_iter_key(at), stdout);
        separator = ", ";
    }
    printf("\n");
    json_decref(counts);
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
    berth_cli_runner_print_inputs(report);
    const json_t *regions = json_object_get(report, "regions");
    printf("\nRegions that Berth runs: %zu\n", json_array_size(regions));
    for (size_t i = 0; i < json_array_size(regions); i++)
        print_region(i + 1, json_array_get(regions, i));
    print_layers(json_object_get(report, "layers"));

    const json_t *declined = json_object_get(report, "declined");
    printf("\nNodes left to ONNX Runtime: %zu\n", json_array_size(declined));
    for (size_t i = 0; i < json_array_size(declined); i++) {
        const char *keys[] = {"type", "name", "reason"};
        const char *before[] = {"  ", " '", "': "};
        for (size_t part = 0; part < BERTH_COUNT_OF(keys); part++) {
            printf("%s", before[part]);
            berth_cli_put_text(berth_cli_string_in(json_array_get(declined, i), keys[part]),
                               stdout);
        }
        printf("\n");
    }
    const json_t *copies = json_object_get(report, "copies");
    printf("\nCopies in each run: %zu\n", json_array_size(copies));
    for (size_t i = 0; i < json_array_size(copies); i++) {
        printf("  %.0f bytes ", berth_cli_number_in(json_array_get(copies, i), "bytes"));
        berth_cli_put_text(berth_cli_string_in(json_array_get(copies, i), "what"), stdout);
        printf("\n");
    }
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

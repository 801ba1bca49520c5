#include "explain_events.h"
#include "npy.h"
#include "os/wait.h"
#include "report.h"
#include "runner.h"
#include "verdict.h"

#include <math.h>
#include <stdlib.h>

enum { ROUNDS = 8, MOST_RUNS_IN_A_TURN = 20000, DEFAULT_SECONDS = 4, MOST_SECONDS = 3600 };
/* Longer than a session's threads go on spinning, which would slow the other's turn. */
enum { PAUSE_NS = 100 * 1000 * 1000 };

typedef struct timed_provider {
    const char *key;
    berth_cli_runner runner;
    double *milliseconds;
    size_t runs;
} timed_provider;

static berth_status take_turn(timed_provider *self, uint64_t duration_ns) {
    berth_os_sleep(PAUSE_NS);
    BERTH_TRY(berth_cli_runner_run(&self->runner));
    uint64_t before = berth_os_now_ns();
    uint64_t end = before + duration_ns;
    for (size_t i = 0; i < MOST_RUNS_IN_A_TURN && before < end; i++) {
        BERTH_TRY(berth_cli_runner_run(&self->runner));
        uint64_t after = berth_os_now_ns();
        self->milliseconds[self->runs++] = (double)(after - before) / 1e6;
        before = after;
    }
    return BERTH_OK;
}

/* The norm of the difference over that of the reference. NaN where the two cannot be compared. */
static double relative_error(const berth_tensor_info *ours, const berth_tensor_info *reference) {
    if (ours->size != reference->size)
        return NAN;
    double difference = 0;
    double norm = 0;
    for (size_t i = 0; i < berth_elements_in(ours->type, ours->size); i++) {
        double found = berth_element_get(ours->type, ours->data, i);
        double wanted = berth_element_get(ours->type, reference->data, i);
        if (found != wanted && !(isnan(found) && isnan(wanted)))
            difference += (found - wanted) * (found - wanted);
        norm += isfinite(wanted) ? wanted * wanted : 0;
    }
    return difference == 0 ? 0 : sqrt(difference / norm);
}

static berth_status summarise(timed_provider sides[2], json_t *report) {
    double medians[2];
    for (int i = 0; i < 2; i++) {
        double *times = sides[i].milliseconds;
        size_t runs = sides[i].runs;
        medians[i] = berth_cli_quantile(times, runs, 0.5);
        json_object_set_new(report, sides[i].key,
                            json_pack("{sf sf sf sI}", "median_ms", medians[i], "p10_ms",
                                      berth_cli_quantile(times, runs, 0.1), "p90_ms",
                                      berth_cli_quantile(times, runs, 0.9), "runs",
                                      (json_int_t)runs));
    }
    json_object_set_new(report, "speedup",
                        berth_cli_verdict_runs_anything(report) ? json_real(medians[1] / medians[0])
                                                                : json_null());
    double worst = 0;
    for (size_t i = 0; i < sides[0].runner.model->signature.output_count; i++) {
        berth_tensor_info outputs[2];
        BERTH_TRY(berth_cli_runner_output(&sides[0].runner, i, &outputs[0]));
        BERTH_TRY(berth_cli_runner_output(&sides[1].runner, i, &outputs[1]));
        double error = relative_error(&outputs[0], &outputs[1]);
        worst = isnan(error) || error > worst ? error : worst;
    }
    json_object_set_new(report, "relative_error", isfinite(worst) ? json_real(worst) : json_null());
    return BERTH_OK;
}

static berth_status time_both(timed_provider sides[2], size_t seconds, json_t *report) {
    for (int i = 0; i < 2; i++)
        if (!(sides[i].milliseconds = calloc((size_t)ROUNDS * MOST_RUNS_IN_A_TURN, sizeof(double))))
            return BERTH_NO_MEMORY();
    for (int round = 0; round < ROUNDS; round++) {
        berth_cli_progress("Round %d of %d", round + 1, ROUNDS);
        for (int i = 0; i < 2; i++)
            BERTH_TRY(take_turn(&sides[(round + i) % 2], seconds * 1000000000 / ROUNDS / 2));
    }
    return summarise(sides, report);
}

static berth_status use_model(const berth_host_runtime *runtime, const berth_host_model *model,
                              const berth_cli_arguments *arguments, json_t *report) {
    size_t seconds = DEFAULT_SECONDS;
    BERTH_TRY(berth_cli_number(arguments, "seconds", 1, MOST_SECONDS, &seconds));
    BERTH_TRY(berth_cli_verdict_make(model, report));
    json_object_del(report, "regions");
    json_object_del(report, "declined");
    /* A listener would slow the runs down. */
    berth_cli_events_stop();
    berth_host_model peer = {0};
    timed_provider sides[2] = {{.key = "berth"}, {.key = "onnxruntime"}};
    berth_status status = berth_cli_runner_open(model, arguments, true, report, &sides[0].runner);
    if (status == BERTH_OK)
        status = berth_cli_model_open(runtime, arguments, BERTH_CLI_ORT_CPU, &peer);
    if (status == BERTH_OK)
        status = berth_cli_runner_share(&sides[0].runner, &peer, &sides[1].runner);
    if (status == BERTH_OK)
        status = time_both(sides, seconds, report);
    for (int i = 2; i-- > 0;) {
        berth_cli_runner_close(&sides[i].runner);
        free(sides[i].milliseconds);
    }
    berth_host_model_close(&peer);
    return status;
}

static berth_status run(const berth_cli_arguments *arguments, json_t *report) {
    berth_cli_events_start();
    berth_status status = berth_cli_with_model(arguments, use_model, report);
    berth_cli_events_stop();
    return status;
}

static void print_side(const char *title, const json_t *side) {
    printf("%-28s%10.4g%10.4g%10.4g%8.0f\n", title, berth_cli_number_in(side, "median_ms"),
           berth_cli_number_in(side, "p10_ms"), berth_cli_number_in(side, "p90_ms"),
           berth_cli_number_in(side, "runs"));
}

static void print(const json_t *report) {
    bool by_berth = berth_cli_verdict_runs_anything(report);
    berth_cli_verdict_print(report);
    berth_cli_runner_print_inputs(report);
    printf("\n%-28s%10s%10s%10s%8s\n", "Milliseconds", "median", "p10", "p90", "runs");
    print_side(by_berth ? "Berth" : "Left to ONNX Runtime", json_object_get(report, "berth"));
    print_side("ONNX Runtime's CPU provider", json_object_get(report, "onnxruntime"));
    if (by_berth)
        printf("\nBerth runs at %.2fx its speed. ", berth_cli_number_in(report, "speedup"));
    else
        printf("\nBoth ran on that provider, so Berth gains nothing here. ");
    if (json_is_null(json_object_get(report, "relative_error")))
        printf("Their outputs differ in size or in what is finite.\n");
    else
        printf("Their outputs differ by %.1e, relatively.\n",
               berth_cli_number_in(report, "relative_error"));
}

static const berth_cli_option options[] = {
    {"seconds", 0, "N", "of timed runs, for both together; default: 4"},
    {0},
};

const berth_cli_command berth_cli_bench = {
    .name = "bench",
    .operands = "MODEL [INPUT...]",
    .fewest_operands = 1,
    .most_operands = SIZE_MAX,
    .summary = "Time a model on Berth and on ONNX Runtime's CPU provider",
    .details = BERTH_CLI_INPUTS_HELP " An input that has no file is made up.",
    .options = {options, berth_cli_made_up_options, berth_cli_model_options,
                berth_cli_picture_options, berth_cli_runtime_options},
    .run = run,
    .print = print,
};

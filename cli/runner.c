#include "runner.h"

#include "outputs.h"

#include <stdlib.h>

static berth_status wrap_inputs(berth_cli_runner *runner, const berth_cli_inputs *inputs) {
    runner->values =
        calloc(inputs->count + runner->model->signature.output_count, sizeof(OrtValue *));
    if (!runner->values)
        return BERTH_NO_MEMORY();
    for (size_t i = 0; i < inputs->count; i++)
        BERTH_TRY(berth_host_value_wrap(runner->model, &inputs->tensors[i], &runner->values[i]));
    return BERTH_OK;
}

berth_status berth_cli_runner_open(const berth_host_model *model,
                                   const berth_cli_arguments *arguments, bool make_up,
                                   json_t *report, berth_cli_runner *runner) {
    const berth_signature *signature = &model->signature;
    *runner =
        (berth_cli_runner){model, .made_up = arguments->operand_count <= signature->input_count};
    BERTH_TRY(berth_cli_inputs_read(arguments, 1, signature, make_up, &runner->inputs));
    json_t *inputs = json_array();
    for (size_t i = 0; i < signature->input_count; i++)
        json_array_append_new(inputs, berth_cli_tensor_describe(&runner->inputs.tensors[i]));
    json_object_set_new(report, "inputs", inputs);
    return wrap_inputs(runner, &runner->inputs);
}

berth_status berth_cli_runner_share(const berth_cli_runner *first, const berth_host_model *model,
                                    berth_cli_runner *runner) {
    *runner = (berth_cli_runner){model, {.count = first->inputs.count}, .made_up = first->made_up};
    return wrap_inputs(runner, &first->inputs);
}

void berth_cli_runner_close(berth_cli_runner *runner) {
    if (runner->values)
        berth_host_values_release(runner->values,
                                  runner->inputs.count + runner->model->signature.output_count);
    free(runner->values);
    berth_cli_inputs_free(&runner->inputs);
}

void berth_cli_runner_print_inputs(const json_t *report) {
    const json_t *inputs = json_object_get(report, "inputs");
    for (size_t i = 0; i < json_array_size(inputs); i++) {
        printf("Input ");
        berth_cli_tensor_print(json_array_get(inputs, i));
    }
}

berth_status berth_cli_runner_run(berth_cli_runner *runner) {
    berth_host_values_release(runner->values + runner->inputs.count,
                              runner->model->signature.output_count);
    berth_status status = berth_host_model_run(runner->model, runner->values);
    if (status != BERTH_OK && runner->made_up)
        berth_set_error("%s; that was on made-up inputs, so give it files or a --shape",
                        berth_last_error());
    return BERTH_IN_CONTEXT(status, "the model failed");
}

berth_status berth_cli_runner_output(const berth_cli_runner *runner, size_t index,
                                     berth_tensor_info *tensor) {
    return berth_host_value_view(runner->model, index, runner->values[runner->inputs.count + index],
                                 tensor);
}

static int compare(const void *one, const void *other) {
    return (*(const double *)one > *(const double *)other) -
           (*(const double *)one < *(const double *)other);
}

double berth_cli_quantile(double *numbers, size_t count, double share) {
    qsort(numbers, count, sizeof *numbers, compare);
    return numbers[(size_t)(share * (double)count)];
}

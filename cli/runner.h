/* A model with the inputs of the command line, ready to run again and again. */
#ifndef BERTH_CLI_RUNNER_H
#define BERTH_CLI_RUNNER_H

#include "inputs.h"
#include "session.h"

typedef struct berth_cli_runner {
    const berth_host_model *model;
    berth_cli_inputs inputs;
    bool made_up;
    OrtValue **values;
} berth_cli_runner;

/* Lists the inputs in the report. Close it after a failure too. */
berth_status berth_cli_runner_open(const berth_host_model *model,
                                   const berth_cli_arguments *arguments, bool make_up,
                                   json_t *report, berth_cli_runner *runner);
/* Another session of the same model, on inputs that stay the first runner's. */
berth_status berth_cli_runner_share(const berth_cli_runner *first, const berth_host_model *model,
                                    berth_cli_runner *runner);
void berth_cli_runner_close(berth_cli_runner *runner);
void berth_cli_runner_print_inputs(const json_t *report);

berth_status berth_cli_runner_run(berth_cli_runner *runner);
/* Valid until the next run. */
berth_status berth_cli_runner_output(const berth_cli_runner *runner, size_t index,
                                     berth_tensor_info *tensor);

/* Sorts the numbers. `share` is 0.5 for the median. */
double berth_cli_quantile(double *numbers, size_t count, double share);

#endif

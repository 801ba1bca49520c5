/* A model with the inputs of the command line, ready to run again and again. */
#ifndef BERTH_CLI_TRIAL_H
#define BERTH_CLI_TRIAL_H

#include "hosting.h"
#include "inputs.h"

typedef struct berth_cli_trial {
    const berth_cli_model *model;
    berth_cli_inputs inputs;
    bool made_up;
    OrtValue **values;
} berth_cli_trial;

/* Lists the inputs in the report. Close it after a failure too. */
berth_status berth_cli_trial_open(const berth_cli_model *model,
                                  const berth_cli_arguments *arguments, bool make_up,
                                  json_t *report, berth_cli_trial *trial);
/* Another session of the same model, on inputs that stay the first trial's. */
berth_status berth_cli_trial_share(const berth_cli_trial *first, const berth_cli_model *model,
                                   berth_cli_trial *trial);
void berth_cli_trial_close(berth_cli_trial *trial);
void berth_cli_trial_print_inputs(const json_t *report);

berth_status berth_cli_trial_run(berth_cli_trial *trial);
/* Valid until the next run. */
berth_status berth_cli_trial_output(const berth_cli_trial *trial, size_t index,
                                    berth_tensor_info *tensor);

/* Sorts the numbers. `share` is 0.5 for the median. */
double berth_cli_quantile(double *numbers, size_t count, double share);

#endif

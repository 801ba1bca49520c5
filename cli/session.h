/* The runtime and the model, as the command line describes them. */
#ifndef BERTH_CLI_SESSION_H
#define BERTH_CLI_SESSION_H

#include "command.h"
#include "host/model.h"

extern const berth_cli_option berth_cli_runtime_options[];

/* Close it after a failure too. */
berth_status berth_cli_runtime_open(const berth_cli_arguments *arguments,
                                    berth_host_runtime *runtime);
/* The same, with the plugin's messages going to `log` and not to standard error. */
berth_status berth_cli_runtime_open_logging(const berth_cli_arguments *arguments,
                                            berth_host_logger *log, berth_host_runtime *runtime);

extern const berth_cli_option berth_cli_model_options[];

/* Completes `desc` with the threads and the options. Close the model after a failure too. */
berth_status berth_cli_model_load(const berth_host_runtime *runtime,
                                  const berth_cli_arguments *arguments, berth_host_model_desc desc,
                                  berth_host_model *model);

typedef enum berth_cli_provider { BERTH_CLI_BERTH, BERTH_CLI_ORT_CPU } berth_cli_provider;

/* Loads the file that the first operand names. Close it after a failure too. */
berth_status berth_cli_model_open(const berth_host_runtime *runtime,
                                  const berth_cli_arguments *arguments, berth_cli_provider provider,
                                  berth_host_model *model);

/* Opens the runtime and the model on Berth, calls `body`, and closes them. */
typedef berth_status berth_cli_model_user(const berth_host_runtime *runtime,
                                          const berth_host_model *model,
                                          const berth_cli_arguments *arguments, json_t *report);
berth_status berth_cli_with_model(const berth_cli_arguments *arguments, berth_cli_model_user *body,
                                  json_t *report);

/* Adds to `regions` an array of nodes for each of Berth's, and to `left` the other nodes. A node is
 * an object with a name and a type. */
berth_status berth_cli_model_placement(const berth_host_model *model, json_t *regions,
                                       json_t *left);

#endif

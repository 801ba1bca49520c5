/* A model's inputs, from the files on the command line. */
#ifndef BERTH_CLI_INPUTS_H
#define BERTH_CLI_INPUTS_H

#include "picture.h"
#include "serve/protocol.h"

#define BERTH_CLI_INPUTS_HELP                                                                   \
    "An INPUT is a .npy, PNG or JPEG file, or - for standard input. Give them in the model's\n" \
    "order, or as NAME=FILE."

/* With these, an input that has no file is made up. */
extern const berth_cli_option berth_cli_made_up_options[];

typedef struct berth_cli_inputs {
    berth_tensor_info *tensors;
    size_t count;
    json_t *placements; /* of those that were pictures */
} berth_cli_inputs;

/* The files are the operands from `first` on. Free them after a failure too. */
berth_status berth_cli_inputs_read(const berth_cli_arguments *arguments, size_t first,
                                   const berth_signature *model, bool make_up,
                                   berth_cli_inputs *inputs);
void berth_cli_inputs_free(berth_cli_inputs *inputs);

#endif

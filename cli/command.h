/* What a subcommand is, and what it is given. Each lives in a file of its name, and main.c lists
 * them. A command fills in a JSON report, from which its text for people is made too. */
#ifndef BERTH_CLI_COMMAND_H
#define BERTH_CLI_COMMAND_H

#include "base/arithmetic.h"
#include "base/status.h"

#include <jansson.h>
#include <stdint.h>

/* Lists of these end with a zeroed one. */
typedef struct berth_cli_option {
    const char *name;
    char letter;       /* or 0 */
    const char *value; /* its name in the help; NULL for a flag */
    const char *help;
} berth_cli_option;

typedef struct berth_cli_arguments {
    char **operands;
    size_t operand_count;
    json_t *options; /* for each name that was given, an array of its values */
} berth_cli_arguments;

enum { BERTH_CLI_OPTION_LISTS = 5 };

typedef struct berth_cli_command {
    const char *name;
    const char *operands; /* for the help, such as "MODEL [INPUT...]" */
    size_t fewest_operands, most_operands;
    const char *summary;
    const char *details; /* optional */
    const berth_cli_option *options[BERTH_CLI_OPTION_LISTS];
    berth_status (*run)(const berth_cli_arguments *arguments, json_t *report);
    /* Without --json. */
    void (*print)(const json_t *report);
} berth_cli_command;

/* `argv` begins with the command's name. The caller releases arguments->options. */
berth_status berth_cli_parse(const berth_cli_command *command, int argc, char **argv,
                             berth_cli_arguments *arguments);
void berth_cli_help(const berth_cli_command *command);

/* An option's values in turn, and then NULL. A flag's is "". */
const char *berth_cli_value_at(const berth_cli_arguments *arguments, const char *name,
                               size_t index);
/* The last one given, or NULL. */
const char *berth_cli_value(const berth_cli_arguments *arguments, const char *name);

/* Whole numbers below 2^31 with `mark` between them. Returns how many: 0 for any other text. */
size_t berth_cli_integers(const char *text, char mark, int64_t *numbers, size_t most);

/* These two leave the result as it is when the option was not given. */

/* A whole number, which may end in K, M or G for powers of 1024. */
berth_status berth_cli_number(const berth_cli_arguments *arguments, const char *name, size_t least,
                              size_t most, size_t *number);
/* The position of the value among words that `choices` divides with '|'. */
berth_status berth_cli_choice(const berth_cli_arguments *arguments, const char *name,
                              const char *choices, int *position);

#endif

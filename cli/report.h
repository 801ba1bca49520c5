/* Writing reports, as JSON and for people. */
#ifndef BERTH_CLI_REPORT_H
#define BERTH_CLI_REPORT_H

#include "base/platform.h"

#include <jansson.h>
#include <stdio.h>

/* A JSON string of text from outside. Bytes of text that is not UTF-8 become '?'. */
json_t *berth_cli_text(const char *text);
/* The member of an object, or "" and 0 where it has none. */
const char *berth_cli_string_in(const json_t *object, const char *key);
double berth_cli_number_in(const json_t *object, const char *key);

/* Shows control characters as escapes, since a model's names must not steer the terminal. */
void berth_cli_put_text(const char *text, FILE *stream);
/* An array of strings or numbers, with ", " between them; "none" if it is empty. */
void berth_cli_put_list(const json_t *list);
void berth_cli_put_json(const json_t *report);

/* Replaces the line of progress on standard error, if that is a terminal. */
BERTH_PRINTF(1, 2) void berth_cli_progress(const char *format, ...);
void berth_cli_progress_end(void);

#endif

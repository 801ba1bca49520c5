/* How much of a model Berth runs, and why no more, with which `explain` and `bench` open. */
#ifndef BERTH_CLI_VERDICT_H
#define BERTH_CLI_VERDICT_H

#include "session.h"

/* Adds "regions", "declined" and "verdict" to the report. The plugin's events must have been
 * gathered since before the model was loaded, and are used up. */
berth_status berth_cli_verdict_make(const berth_host_model *model, json_t *report);
bool berth_cli_verdict_runs_anything(const json_t *report);
void berth_cli_verdict_print(const json_t *report);

/* The declined nodes by their reason, and if unsupported by their type too. A group is its first
 * node, with the count and the multiply-adds of all. Those that matter most come first. */
json_t *berth_cli_declined_groups(const json_t *report);
void berth_cli_declined_group_print(const json_t *group);

#endif

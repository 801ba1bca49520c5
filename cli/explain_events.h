/* Gathers the plugin's events for `berth explain` and `berth bench`. */
#ifndef BERTH_CLI_EXPLAIN_EVENTS_H
#define BERTH_CLI_EXPLAIN_EVENTS_H

#include <jansson.h>

typedef struct berth_cli_events {
    json_t *reasons; /* by type, and then by name */
    json_t *layers;  /* objects with a name, a kernel and microseconds */
    json_t *copies;  /* objects with what was copied, and its bytes */
    double claimed_multiply_adds;
} berth_cli_events;

/* Returns the events since the last call, and gathers on. */
berth_cli_events berth_cli_events_take(void);
void berth_cli_events_release(berth_cli_events events);
void berth_cli_events_start(void);
void berth_cli_events_stop(void);

/* Sets the reason and the size of each node that was declined. The plugin calls a node that has no
 * name after its output, so those get, in turn, the names and reasons that are left of their type.
 */
void berth_cli_events_give_reasons(berth_cli_events events, json_t *nodes);

#endif

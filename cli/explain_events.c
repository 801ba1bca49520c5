#include "explain_events.h"

#include "report.h"

#include <berth/ort.h>

#include <math.h>
#include <stdbool.h>
#include <stdio.h>

enum { LONGEST_LAYER_NAME = 512 };
/* Absurd shapes could make a count infinite, which JSON cannot hold. */
#define MOST_MULTIPLY_ADDS 1e30

static berth_cli_events gathered;

static void add_copy(size_t bytes, json_t *what) {
    json_array_append_new(gathered.copies,
                          json_pack("{sI so}", "bytes", (json_int_t)bytes, "what", what));
}

static void add_layer(const berth_ep_event *event) {
    char cut[LONGEST_LAYER_NAME + 1];
    (void)snprintf(cut, sizeof cut, "%s", event->name);
    json_t *name = berth_cli_text(cut);
    if (event->copied_bytes)
        add_copy(event->copied_bytes,
                 json_sprintf("by layer '%s', at the edge of a region", json_string_value(name)));
    double microseconds = round((double)event->duration_ns / 10) / 100;
    json_array_append_new(gathered.layers, json_pack("{so ss sf}", "name", name, "kernel",
                                                     event->kernel, "microseconds", microseconds));
}

static void add_reason(const berth_ep_event *event) {
    if (!json_object_get(gathered.reasons, event->op_type))
        json_object_set_new_nocheck(gathered.reasons, event->op_type, json_object());
    json_object_set_new_nocheck(json_object_get(gathered.reasons, event->op_type), event->name,
                                json_pack("{so sb sf}", "reason", berth_cli_text(event->reason),
                                          "unsupported", event->unsupported, "multiply_adds",
                                          fmin(event->multiply_adds, MOST_MULTIPLY_ADDS)));
}

static void gather(void *context, const berth_ep_event *event) {
    (void)context;
    if (event->kind == BERTH_EP_NODE_DECLINED)
        add_reason(event);
    else if (event->kind == BERTH_EP_NODE_CLAIMED)
        gathered.claimed_multiply_adds += fmin(event->multiply_adds, MOST_MULTIPLY_ADDS);
    else if (event->kind == BERTH_EP_LAYER_RAN)
        add_layer(event);
    else if (event->kind == BERTH_EP_TENSOR_COPIED)
        add_copy(event->copied_bytes,
                 json_sprintf("from %s to %s", event->from_device ? event->from_device : "the host",
                              event->to_device ? event->to_device : "the host"));
}

void berth_cli_events_start(void) {
    gathered = (berth_cli_events){json_object(), json_array(), json_array(), 0};
    berth_ep_set_listener(gather, NULL);
}

berth_cli_events berth_cli_events_take(void) {
    berth_ep_set_listener(NULL, NULL);
    berth_cli_events taken = gathered;
    berth_cli_events_start();
    return taken;
}

void berth_cli_events_stop(void) {
    berth_ep_set_listener(NULL, NULL);
    berth_cli_events_release(gathered);
    gathered = (berth_cli_events){0};
}

void berth_cli_events_release(berth_cli_events events) {
    json_decref(events.reasons);
    json_decref(events.layers);
    json_decref(events.copies);
}

static void give_reason(berth_cli_events events, json_t *node, bool named) {
    const char *name = berth_cli_string_in(node, "name");
    if (named != (*name != '\0'))
        return;
    json_t *of_type = json_object_get(events.reasons, berth_cli_string_in(node, "type"));
    const char *key = named ? name : json_object_iter_key(json_object_iter(of_type));
    json_t *reason = json_object_get(of_type, key);
    if (!reason)
        return;
    json_object_update(node, reason);
    if (!named)
        json_object_set_new(node, "name", berth_cli_text(key));
    json_object_del(of_type, key);
}

void berth_cli_events_give_reasons(berth_cli_events events, json_t *nodes) {
    for (int named = 1; named >= 0; named--)
        for (size_t i = 0; i < json_array_size(nodes); i++)
            give_reason(events, json_array_get(nodes, i), named);
}

#include "verdict.h"

#include "explain_events.h"
#include "report.h"

static bool is_unsupported(const json_t *group) {
    return json_is_true(json_object_get(group, "unsupported"));
}

static int compare_numbers(const json_t *a, const json_t *b, const char *key) {
    return (berth_cli_number_in(a, key) > berth_cli_number_in(b, key)) -
           (berth_cli_number_in(a, key) < berth_cli_number_in(b, key));
}

/* A node that Berth could run is declined only because of one that it cannot. */
static bool matters_more(const json_t *a, const json_t *b) {
    if (is_unsupported(a) != is_unsupported(b))
        return is_unsupported(a);
    int order = compare_numbers(a, b, "multiply_adds");
    return (order ? order : compare_numbers(a, b, "count")) > 0;
}

static void add_to(json_t *group, const char *key, double amount) {
    json_object_set_new(group, key, json_real(berth_cli_number_in(group, key) + amount));
}

json_t *berth_cli_declined_groups(const json_t *report) {
    const json_t *declined = json_object_get(report, "declined");
    json_t *by_kind = json_object();
    for (size_t i = 0; i < json_array_size(declined); i++) {
        json_t *node = json_array_get(declined, i);
        json_t *kind =
            json_sprintf("%s: %s", is_unsupported(node) ? berth_cli_string_in(node, "type") : "",
                         berth_cli_string_in(node, "reason"));
        json_t *group = json_object_get(by_kind, json_string_value(kind));
        if (group)
            add_to(group, "multiply_adds", berth_cli_number_in(node, "multiply_adds"));
        else if (json_object_set_new(by_kind, json_string_value(kind), group = json_copy(node)))
            group = NULL;
        json_object_set_new(group, "count",
                            json_integer(json_integer_value(json_object_get(group, "count")) + 1));
        json_decref(kind);
    }
    json_t *groups = json_array();
    for (void *at = json_object_iter(by_kind); at; at = json_object_iter_next(by_kind, at)) {
        json_t *group = json_object_iter_value(at);
        size_t place = json_array_size(groups);
        while (place > 0 && matters_more(group, json_array_get(groups, place - 1)))
            place--;
        json_array_insert(groups, place, group);
    }
    json_decref(by_kind);
    return groups;
}

static json_t *verdict_of(const json_t *report, double ours) {
    const json_t *regions = json_object_get(report, "regions");
    const json_t *declined = json_object_get(report, "declined");
    size_t claimed = 0;
    for (size_t i = 0; i < json_array_size(regions); i++)
        claimed += json_array_size(json_array_get(regions, i));
    size_t nodes = claimed + json_array_size(declined);
    double all = ours;
    for (size_t i = 0; i < json_array_size(declined); i++)
        all += berth_cli_number_in(json_array_get(declined, i), "multiply_adds");
    /* A model with no products is measured in nodes. */
    double share = claimed == 0 ? 0 : all > 0 ? ours / all : (double)claimed / (double)nodes;
    json_t *groups = berth_cli_declined_groups(report);
    json_t *verdict =
        json_pack("{sf sI sI sO?}", "share", share, "nodes_run", (json_int_t)claimed, "nodes",
                  (json_int_t)nodes, "main_reason", json_array_get(groups, 0));
    json_decref(groups);
    return verdict;
}

berth_status berth_cli_verdict_make(const berth_host_model *model, json_t *report) {
    json_object_update_new(report, json_pack("{sn s[] s[]}", "verdict", "regions", "declined"));
    json_t *declined = json_object_get(report, "declined");
    BERTH_TRY(berth_cli_model_placement(model, json_object_get(report, "regions"), declined));
    berth_cli_events events = berth_cli_events_take();
    for (size_t i = 0; i < json_array_size(declined); i++)
        json_object_update_new(
            json_array_get(declined, i),
            json_pack("{ss sb sf}", "reason",
                      "it is inside a subgraph or a function, which ONNX Runtime runs whole",
                      "unsupported", false, "multiply_adds", 0.0));
    berth_cli_events_give_reasons(events, declined);
    json_object_set_new(report, "verdict", verdict_of(report, events.claimed_multiply_adds));
    berth_cli_events_release(events);
    return BERTH_OK;
}

bool berth_cli_verdict_runs_anything(const json_t *report) {
    return berth_cli_number_in(json_object_get(report, "verdict"), "nodes_run") > 0;
}

void berth_cli_declined_group_print(const json_t *group) {
    double count = berth_cli_number_in(group, "count");
    if (count > 1)
        printf("%.0f ", count);
    bool of_one_type = count == 1 || is_unsupported(group);
    berth_cli_put_text(of_one_type ? berth_cli_string_in(group, "type") : "other", stdout);
    printf(count > 1 ? " nodes, such as '" : " node '");
    berth_cli_put_text(berth_cli_string_in(group, "name"), stdout);
    printf("': ");
    berth_cli_put_text(berth_cli_string_in(group, "reason"), stdout);
    printf("\n");
}

void berth_cli_verdict_print(const json_t *report) {
    const json_t *verdict = json_object_get(report, "verdict");
    const json_t *reason = json_object_get(verdict, "main_reason");
    if (!berth_cli_verdict_runs_anything(report))
        printf("Berth runs none of this model.\n");
    else if (!json_is_object(reason))
        printf("Berth runs all of this model.\n");
    else
        printf("Berth runs about %.0f%% of this model's arithmetic, in %.0f of its %.0f nodes.\n",
               100 * berth_cli_number_in(verdict, "share"),
               berth_cli_number_in(verdict, "nodes_run"), berth_cli_number_in(verdict, "nodes"));
    if (json_is_object(reason)) {
        printf("What matters most is ");
        berth_cli_declined_group_print(reason);
    }
    printf("\n");
}

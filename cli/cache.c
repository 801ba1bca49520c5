#include "command.h"
#include "report.h"

#include "weights/cache.h"

#include <stdlib.h>
#include <time.h>

static json_t *describe(berth_handle folder, const berth_cache_entry *entry) {
    char last_used[32] = "";
    const struct tm *parts = gmtime(&(time_t){entry->used_ns / 1000000000});
    if (parts)
        (void)strftime(last_used, sizeof last_used, "%Y-%m-%dT%H:%M:%SZ", parts);
    return json_pack("{ss# ss sI ss sb}", "key", entry->name, BERTH_CACHE_KEY_DIGITS, "kind",
                     entry->is_tuning ? "tuning" : "weights", "bytes", (json_int_t)entry->bytes,
                     "last_used", last_used, "in_use",
                     berth_os_folder_is_in_use(folder, entry->name));
}

static berth_status visit(berth_handle folder, const berth_cache_list *list, bool clear,
                          json_t *report) {
    json_t *entries = json_array();
    json_object_set_new(report, "entries", entries);
    json_object_set_new(report, "bytes", json_integer((json_int_t)list->bytes));
    json_object_set_new(report, "cleared", json_boolean(clear));
    for (size_t i = 0; i < list->count; i++) {
        json_array_append_new(entries, describe(folder, &list->entries[i]));
        if (clear)
            BERTH_TRY(berth_os_folder_remove(folder, list->entries[i].name));
    }
    return clear ? berth_os_folder_remove(folder, BERTH_CACHE_DRAFT) : BERTH_OK;
}

static berth_status run(const berth_cli_arguments *arguments, json_t *report) {
    const char *path = arguments->operands[0];
    berth_handle folder = BERTH_NO_HANDLE;
    berth_cache_list list = {0};
    berth_status status = berth_os_folder_open(path, false, &folder);
    if (status == BERTH_OK)
        status = berth_cache_read(folder, &list);
    if (status == BERTH_OK)
        status = visit(folder, &list, berth_cli_value(arguments, "clear"), report);
    free(list.entries);
    berth_os_handle_close(folder);
    return BERTH_IN_CONTEXT(status, "%s", path);
}

static double mebibytes_in(const json_t *object) {
    return berth_cli_number_in(object, "bytes") / (1 << 20);
}

static void print(const json_t *report) {
    const json_t *entries = json_object_get(report, "entries");
    size_t count = json_array_size(entries);
    bool cleared = json_is_true(json_object_get(report, "cleared"));
    for (size_t i = 0; i < count && !cleared; i++) {
        const json_t *entry = json_array_get(entries, i);
        printf("%s %-7s %9.1f MiB  last used %s%s\n", berth_cli_string_in(entry, "key"),
               berth_cli_string_in(entry, "kind"), mebibytes_in(entry),
               berth_cli_string_in(entry, "last_used"),
               json_is_true(json_object_get(entry, "in_use")) ? ", in use" : "");
    }
    printf("%s%zu %s, %.1f MiB\n", cleared ? "Removed " : "", count,
           count == 1 ? "entry" : "entries", mebibytes_in(report));
}

static const berth_cli_option options[] = {
    {"clear", 0, NULL, "remove them; running sessions and other files are not affected"},
    {0},
};

const berth_cli_command berth_cli_cache = {
    .name = "cache",
    .operands = "FOLDER",
    .fewest_operands = 1,
    .most_operands = 1,
    .summary = "List or clear the packed weights and the tuning in a cache_dir",
    .options = {options},
    .run = run,
    .print = print,
};

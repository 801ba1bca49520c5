#include "base/names.h"
#include "report.h"
#include "session.h"

#include <berth/device.h>

typedef enum ability { IMPORTS_MEMORY, EXPORTS_MEMORY, IMPORTS_SEMAPHORES } ability;

static const struct {
    const char *key, *title, *names;
} abilities[] = {
    [IMPORTS_MEMORY] = {"imports_memory", "imports memory", BERTH_MEMORY_TYPE_NAMES},
    [EXPORTS_MEMORY] = {"exports_memory", "exports memory", BERTH_MEMORY_TYPE_NAMES},
    [IMPORTS_SEMAPHORES] = {"imports_semaphores", "imports semaphores", BERTH_SEMAPHORE_TYPE_NAMES},
};

static const char *const id_keys[] = BERTH_DEVICE_ID_NAMES;

static bool is_able(const berth_device *device, ability which, int type) {
    if (which == IMPORTS_SEMAPHORES)
        return berth_device_imports_semaphore(device, type);
    return (which == IMPORTS_MEMORY ? berth_device_imports_memory
                                    : berth_device_exports_memory)(device, type);
}

static json_t *describe(const berth_device *device, const OrtEpDevice *ep_device) {
    json_t *entry =
        json_pack("{ss ss sb}", "name", berth_device_name(device), "provider",
                  ort->EpDevice_EpName(ep_device), "streams", berth_device_has_streams(device));
    for (berth_device_id_kind kind = 0; kind < BERTH_COUNT_OF(id_keys); kind++)
        if (berth_device_id(device, kind))
            json_object_set_new(entry, id_keys[kind],
                                berth_cli_text(berth_device_id(device, kind)));
    for (ability which = 0; which < BERTH_COUNT_OF(abilities); which++) {
        json_t *types = json_array();
        size_t length = 0;
        const char *name = NULL;
        for (int type = 1; (name = berth_names_word(abilities[which].names, type, &length)); type++)
            if (is_able(device, which, type))
                json_array_append_new(types, json_stringn(name, length));
        json_object_set_new(entry, abilities[which].key, types);
    }
    return entry;
}

static void list(const berth_host_runtime *runtime, json_t *report) {
    json_t *devices = json_array();
    const char *name = NULL;
    for (size_t i = 0; (name = berth_device_list(i)); i++) {
        berth_device *device = NULL;
        const OrtEpDevice *ep_device = berth_host_runtime_device(runtime, name);
        if (ep_device && berth_device_find(name, &device) == BERTH_OK)
            json_array_append_new(devices, describe(device, ep_device));
    }
    json_object_set_new(report, "berth",
                        json_pack("{ss so}", "version", BERTH_VERSION, "path",
                                  berth_cli_text(runtime->plugin_path)));
    json_object_set_new(
        report, "onnxruntime",
        json_pack("{ss so}", "version", runtime->version, "path", berth_cli_text(runtime->path)));
    json_object_set_new(report, "devices", devices);
}

static berth_status run(const berth_cli_arguments *arguments, json_t *report) {
    berth_host_runtime runtime;
    berth_status status = berth_cli_runtime_open(arguments, &runtime);
    if (status == BERTH_OK)
        list(&runtime, report);
    berth_host_runtime_close(&runtime);
    return status;
}

static void print_library(const char *title, const json_t *library) {
    printf("%s %s: %s\n", title, berth_cli_string_in(library, "version"),
           berth_cli_string_in(library, "path"));
}

static void print(const json_t *report) {
    print_library("Berth", json_object_get(report, "berth"));
    print_library("ONNX Runtime", json_object_get(report, "onnxruntime"));
    const json_t *devices = json_object_get(report, "devices");
    for (size_t i = 0; i < json_array_size(devices); i++) {
        const json_t *device = json_array_get(devices, i);
        printf("\n%s (%s)\n  %-20s%s\n", berth_cli_string_in(device, "name"),
               berth_cli_string_in(device, "provider"), "streams",
               json_is_true(json_object_get(device, "streams")) ? "yes" : "no");
        for (size_t kind = 0; kind < BERTH_COUNT_OF(id_keys); kind++)
            if (json_object_get(device, id_keys[kind]))
                printf("  %-20s%s\n", id_keys[kind], berth_cli_string_in(device, id_keys[kind]));
        for (ability which = 0; which < BERTH_COUNT_OF(abilities); which++) {
            printf("  %-20s", abilities[which].title);
            berth_cli_put_list(json_object_get(device, abilities[which].key));
            printf("\n");
        }
    }
}

const berth_cli_command berth_cli_devices = {
    .name = "devices",
    .operands = "",
    .summary = "List the devices, and the handles that each takes",
    .options = {berth_cli_runtime_options},
    .run = run,
    .print = print,
};

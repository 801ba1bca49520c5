#include "core/backend.h"
#include "os/file.h"

#include <string.h>
#include <strings.h>

const char *berth_device_list(size_t index) {
    const berth_device *device = berth_device_at(index);
    return device ? device->name : NULL;
}

const char *berth_device_id(const berth_device *device, berth_device_id_kind kind) {
    return (unsigned)kind < BERTH_DEVICE_IDS ? berth_device_or_cpu(device)->ids[kind] : NULL;
}

static bool answers_to(berth_device *device, const char *name) {
    bool by_id = strncasecmp(name, "uuid:", 5) == 0 || strncasecmp(name, "luid:", 5) == 0 ||
                 strncasecmp(name, "pci:", 4) == 0;
    if (by_id)
        (void)berth_device_start(device);
    for (size_t i = by_id ? 0 : BERTH_DEVICE_MODEL; i < BERTH_DEVICE_IDS; i++)
        if (device->ids[i] && strcasecmp(device->ids[i], name) == 0)
            return true;
    return strcmp(device->name, name) == 0;
}

berth_status berth_device_find(const char *name, berth_device **device) {
    BERTH_REQUIRE(device);
    *device = NULL;
    BERTH_REQUIRE(name);
    for (size_t i = 0; (*device = berth_device_at(i)); i++)
        if (answers_to(*device, name)) {
            berth_status status = berth_device_start(*device);
            *device = status == BERTH_OK ? *device : NULL;
            return status;
        }
    berth_set_error("there is no device \"%s\"; present are", name);
    for (size_t i = 0; berth_device_list(i); i++)
        berth_set_error("%s%s %s", berth_last_error(), i ? "," : "", berth_device_list(i));
    return BERTH_INVALID_ARGUMENT;
}

const char *berth_device_name(const berth_device *device) {
    return berth_device_or_cpu(device)->name;
}

bool berth_device_has_streams(const berth_device *device) {
    return berth_device_or_cpu(device)->has_streams;
}

static bool has_bit(uint32_t mask, unsigned type) {
    return type < 32 && (mask & BERTH_BIT(type));
}

bool berth_device_imports_memory(const berth_device *device, berth_memory_type type) {
    return has_bit(berth_device_or_cpu(device)->memory_imports, type);
}

bool berth_device_exports_memory(const berth_device *device, berth_memory_type type) {
    return has_bit(berth_device_or_cpu(device)->memory_exports, type);
}

bool berth_device_imports_semaphore(const berth_device *device, berth_semaphore_type type) {
    return has_bit(berth_device_or_cpu(device)->semaphore_imports, type);
}

berth_status berth_device_synchronize(berth_device *device, berth_device_streams streams) {
    if ((unsigned)streams > BERTH_ALL_STREAMS)
        return BERTH_FAIL(BERTH_INVALID_ARGUMENT, "streams is %d, which names none", (int)streams);
    device = berth_device_or_cpu(device);
    return device->backend->synchronize ? device->backend->synchronize(device, streams) : BERTH_OK;
}

berth_status berth_device_check_same(const berth_device *device, const berth_device *other,
                                     const char *what) {
    if (device != other)
        return BERTH_FAIL(BERTH_INVALID_ARGUMENT, "%s belongs to device %s, not to %s", what,
                          other->name, device->name);
    return BERTH_OK;
}

void berth_handle_close(berth_handle handle) {
    berth_os_handle_close(handle);
}

#include "interop/support.h"

void stop_test(const char *message, const char *file, int line) {
    print_error("%s:%d: %s\n", file, line, message);
    _fail(file, line);
    abort();
}

void check_message(const char *message, const char *text, const char *file, int line) {
    if (strstr(message, text))
        return;
    print_error("expected a message with \"%s\"\n", text);
    stop_test(message, file, line);
}

void check_failure(berth_status found, berth_status wanted, const char *text, const char *file,
                   int line) {
    _assert_int_equal(found, wanted, file, line);
    check_message(berth_last_error(), text, file, line);
}

static size_t fds_before, mappings_before;

int note_resources(void **state) {
    (void)state;
    fds_before = count_fds();
    mappings_before = count_shared_mappings();
    return 0;
}

int check_resources(void **state) {
    (void)state;
    assert_int_equal(count_fds(), fds_before);
    assert_int_equal(count_shared_mappings(), mappings_before);
    return 0;
}

void skip_because(const char *reason) {
    print_message("skipped: %s\n", reason);
    skip();
    abort();
}

void read_at(int fd, size_t offset, void *bytes, size_t size) {
    char *all = map_file(fd, offset + size);
    memcpy(bytes, all + offset, size);
    unmap_file(all, offset + size);
}

void write_at(int fd, size_t offset, const void *bytes, size_t size) {
    char *all = map_file(fd, offset + size);
    memcpy(all + offset, bytes, size);
    unmap_file(all, offset + size);
}

berth_status import_fd(berth_device *device, berth_memory_type type, berth_handle handle,
                       size_t size, uint32_t flags, berth_memory **memory) {
    berth_memory_desc desc = {
        .struct_size = sizeof desc, .type = type, .flags = flags, .handle = handle, .size = size};
    return berth_memory_import(device, &desc, memory);
}

berth_status import_semaphore(berth_device *device, berth_semaphore_type type, berth_handle handle,
                              berth_semaphore **semaphore) {
    berth_semaphore_desc desc = {.struct_size = sizeof desc, .type = type, .handle = handle};
    return berth_semaphore_import(device, &desc, semaphore);
}

berth_memory *make_memory(berth_device *device, size_t size) {
    berth_memory *memory = NULL;
    assert_ok(berth_memory_create(is_gpu(device) ? NULL : device, size, &memory));
    if (!is_gpu(device))
        return memory;
    berth_handle fd = -1;
    assert_ok(berth_memory_export(memory, BERTH_MEMORY_RAW_FD, &fd));
    berth_memory_release(memory);
    assert_ok(import_fd(device, BERTH_MEMORY_RAW_FD, fd, size, 0, &memory));
    berth_handle_close(fd);
    return memory;
}

berth_semaphore *make_semaphore(berth_semaphore_kind kind) {
    berth_semaphore *semaphore = NULL;
    assert_ok(berth_semaphore_create(kind, &semaphore));
    return semaphore;
}

int export_semaphore(const berth_semaphore *semaphore) {
    berth_handle handle = -1;
    assert_ok(berth_semaphore_export(semaphore, &handle));
    return (int)handle;
}

uint64_t timeline_value(berth_semaphore *timeline) {
    uint64_t value = 0;
    assert_ok(berth_semaphore_value(timeline, &value));
    return value;
}

berth_memory *map_semaphore_state(const berth_semaphore *semaphore) {
    int fd = export_semaphore(semaphore);
    berth_memory *state = NULL;
    assert_ok(import_fd(NULL, BERTH_MEMORY_RAW_FD, fd, SEMAPHORE_SIZE, 0, &state));
    berth_handle_close(fd);
    return state;
}

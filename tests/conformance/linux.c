/* The handles that only Linux has. */
#include "conformance/suite.h"

#include <stdio.h>
#include <sys/mman.h>

enum { SIZE = 8192 };

TEST(created_memory_can_be_neither_resized_nor_sealed_further) {
    berth_memory *memory = make_memory(device, SIZE);
    berth_handle handle = -1;
    assert_ok(berth_memory_export(memory, BERTH_MEMORY_RAW_FD, &handle));
    assert_int_equal(ftruncate((int)handle, 1), -1);
    assert_int_equal(fcntl((int)handle, F_ADD_SEALS, F_SEAL_FUTURE_WRITE), -1);
    berth_handle_close(handle);
    berth_memory_release(memory);
}

static void check_named(berth_memory_type type, const char *name, int fd,
                        int (*remove_name)(const char *name)) {
    require(fd >= 0 && ftruncate(fd, SIZE) == 0);
    berth_memory_desc desc = {.struct_size = sizeof desc, .type = type, .name = name};
    berth_memory *by_name = NULL;
    berth_memory *by_fd = NULL;
    berth_status status = berth_memory_import(device, &desc, &by_name);
    remove_name(name);
    assert_ok(status);
    assert_same_pages(fd, 0, by_name);
    assert_ok(import_fd(device, BERTH_MEMORY_OPAQUE_FD, fd, SIZE, 0, &by_fd));
    assert_same_pages(fd, 0, by_fd);
    berth_memory_release(by_name);
    berth_memory_release(by_fd);
    close(fd);
    assert_fails(berth_memory_import(device, &desc, &by_name), BERTH_SYSTEM_ERROR, name);
    desc.name = NULL;
    assert_fails(berth_memory_import(device, &desc, &by_name), BERTH_INVALID_ARGUMENT, "name");
}

TEST(posix_shared_memory_imports) {
    char name[64];
    (void)snprintf(name, sizeof name, "/berth-test-%d", getpid());
    check_named(BERTH_MEMORY_SHARED_NAME, name, shm_open(name, O_RDWR | O_CREAT | O_EXCL, 0600),
                shm_unlink);
}

TEST(a_file_imports) {
    char path[] = "berth-test-XXXXXX";
    check_named(BERTH_MEMORY_FILE_PATH, path, mkstemp(path), unlink);
}

TEST(an_empty_file_is_refused_and_a_memfd_is_no_kernel_object) {
    int empty = make_file(0);
    berth_semaphore *semaphore = NULL;
    assert_refused(empty, 0, 0, "is empty");
    assert_fails(import_semaphore(device, BERTH_SEMAPHORE_SYNC_FILE, empty, &semaphore),
                 BERTH_INVALID_ARGUMENT, "not a sync_file");
    assert_int_equal(close(empty), 0);
}

TEST(a_file_that_is_sealed_against_writing_needs_the_flag) {
    int sealed = make_file(SIZE);
    write_at(sealed, 0, "x", 1);
    require(fcntl(sealed, F_ADD_SEALS, F_SEAL_FUTURE_WRITE) == 0);
    assert_only_readable(sealed);
    close(sealed);
}

TEST(only_an_opaque_fd_is_searched_for_a_header) {
    enum { DATA = 4096 };
    int fd = make_file(SIZE);
    const uint64_t header[] = {SIZE, DATA};
    require(pwrite(fd, header, sizeof header, 0) == sizeof header);
    berth_memory *memory = NULL;
    assert_ok(import_fd(device, BERTH_MEMORY_OPAQUE_FD, fd, 0, 0, &memory));
    assert_same_pages(fd, 0, memory); /* the offset is not repeated, so this is just data */
    berth_memory_release(memory);

    require(pwrite(fd, &header[1], sizeof *header, DATA - sizeof *header) == sizeof *header);
    assert_ok(import_fd(device, BERTH_MEMORY_OPAQUE_FD, fd, 0, 0, &memory));
    assert_int_equal(berth_memory_size(memory), SIZE - DATA);
    assert_same_pages(fd, DATA, memory);
    berth_handle handle = -1;
    assert_fails(berth_memory_export(memory, BERTH_MEMORY_RAW_FD, &handle), BERTH_UNSUPPORTED,
                 "header");
    berth_memory_release(memory);
    assert_fails(import_fd(device, BERTH_MEMORY_OPAQUE_FD, fd, SIZE, 0, &memory),
                 BERTH_INVALID_ARGUMENT, "4096 bytes after its driver's header");

    assert_ok(import_fd(device, BERTH_MEMORY_RAW_FD, fd, SIZE, 0, &memory));
    assert_same_pages(fd, 0, memory);
    berth_memory_release(memory);
    close(fd);
}

TEST(large_imports_touch_no_page_and_are_given_back) {
    berth_memory *imports[64];
    int fd = make_file((size_t)64 << 20);
    for (size_t i = 0; i < COUNT_OF(imports); i++)
        assert_ok(import_fd(device, BERTH_MEMORY_OPAQUE_FD, fd, 0, 0, &imports[i]));
    assert_int_equal(lseek(fd, 0, SEEK_DATA), -1); /* it is still one hole */
    for (size_t i = 0; i < COUNT_OF(imports); i++)
        berth_memory_release(imports[i]);
    close(fd);
}

int test_system_handles(void) {
    const struct CMUnitTest everywhere[] = {
        leak_checked(an_empty_file_is_refused_and_a_memfd_is_no_kernel_object),
        leak_checked(a_file_that_is_sealed_against_writing_needs_the_flag),
    };
    const struct CMUnitTest on_host[] = {
        leak_checked(created_memory_can_be_neither_resized_nor_sealed_further),
        leak_checked(posix_shared_memory_imports),
        leak_checked(a_file_imports),
        leak_checked(only_an_opaque_fd_is_searched_for_a_header),
        leak_checked(large_imports_touch_no_page_and_are_given_back),
    };
    int failures = cmocka_run_group_tests(everywhere, NULL, NULL);
    return failures + (is_gpu(device) ? 0 : cmocka_run_group_tests(on_host, NULL, NULL));
}

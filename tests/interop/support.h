/* Assertions and small objects for the tests of libberth and of the plugin's interop. */
#ifndef BERTH_TESTS_INTEROP_SUPPORT_H
#define BERTH_TESTS_INTEROP_SUPPORT_H

#include "interop/process.h"

#include <berth/berth.h>

#include <fcntl.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <cmocka.h>

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

/* Like assert_true, but static analysis knows that the test ends here. */
#define require(condition) ((condition) ? (void)0 : stop_test(#condition, __FILE__, __LINE__))
_Noreturn void stop_test(const char *message, const char *file, int line);

#define assert_ok(call) \
    ((call) == BERTH_OK ? (void)0 : stop_test(berth_last_error(), __FILE__, __LINE__))
/* The message must hold `text`. */
#define assert_fails(call, status, text) check_failure(call, status, text, __FILE__, __LINE__)
void check_failure(berth_status found, berth_status wanted, const char *text, const char *file,
                   int line);
void check_message(const char *message, const char *text, const char *file, int line);

/* A test that must leave no fd and no mapping of shared memory behind. */
#define leak_checked(test) cmocka_unit_test_setup_teardown(test, note_resources, check_resources)
#define TEST(name) static void name(__attribute__((unused)) void **state)
int note_resources(void **state);
int check_resources(void **state);

/* Skips the running test, and says why. */
_Noreturn void skip_because(const char *reason);

/* Each system has its own of these. On Windows an "fd" is a file mapping's handle. */

/* With no seal. */
int make_file(size_t size);
/* One whose name holds this text. */
int make_named_file(const char *name, size_t size);
/* The same object with other access: O_RDONLY, or O_WRONLY for one that cannot be read. */
int reopen(int fd, int flags);
void make_pipe(int ends[2]);
void assert_still_open(int fd);
/* 0 if it was open. */
int close_handle(int fd);
void *map_file(int fd, size_t size);
void unmap_file(void *bytes, size_t size);
size_t page_size(void);
/* Writable pages, followed by one that is read-only and one with no access. */
char *make_pages(size_t writable);
void free_pages(char *pages, size_t writable);
/* Returns the copy's absolute path, to free. */
char *copy_file(const char *path);

void read_at(int fd, size_t offset, void *bytes, size_t size);
void write_at(int fd, size_t offset, const void *bytes, size_t size);

berth_status import_fd(berth_device *device, berth_memory_type type, berth_handle handle,
                       size_t size, uint32_t flags, berth_memory **memory);
berth_status import_semaphore(berth_device *device, berth_semaphore_type type, berth_handle handle,
                              berth_semaphore **semaphore);
static inline bool is_gpu(const berth_device *device) {
    return berth_device_id(device, BERTH_DEVICE_MODEL) != NULL;
}

/* Whether a program's arguments name the device, or none. */
static inline bool is_asked_for(const berth_device *device, int argc, char **argv) {
    for (int i = 1; i < argc; i++)
        if (strcmp(argv[i], berth_device_name(device)) == 0)
            return true;
    return argc < 2;
}

/* That the test can read and write: on a GPU, memory of the host that the GPU has imported. */
berth_memory *make_memory(berth_device *device, size_t size);
berth_semaphore *make_semaphore(berth_semaphore_kind kind);
int export_semaphore(const berth_semaphore *semaphore);
uint64_t timeline_value(berth_semaphore *timeline);

/* What another process sees of a semaphore, by the published layout. */
enum { SEMAPHORE_SIZE = 512, SEMAPHORE_VALUE_OFFSET = 64 };
berth_memory *map_semaphore_state(const berth_semaphore *semaphore);

#endif

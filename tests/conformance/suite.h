/* The conformance suite: each group runs once for every device that is present. */
#ifndef BERTH_TESTS_CONFORMANCE_SUITE_H
#define BERTH_TESTS_CONFORMANCE_SUITE_H

#include "interop/support.h"

extern berth_device *device;

/* Each returns its number of failures. */
int test_memory(void);
int test_semaphores(void);
int test_images(void);
int test_streams(void);
/* In linux.c or windows.c. */
int test_system_handles(void);

/* Bytes written through the file show in the memory, and the other way round. */
void assert_same_pages(int fd, size_t file_offset, const berth_memory *memory);
/* As a raw fd. */
void assert_refused(berth_handle handle, size_t size, uint32_t flags, const char *text);
/* For a file of 8192 bytes that begins with 'x'. */
void assert_only_readable(int fd);

#endif

/* What the stand-in needs of Linux or Windows. There, an "fd" is a file mapping's handle. */
#ifndef BERTH_TESTS_GPU_STANDIN_SYSTEM_H
#define BERTH_TESTS_GPU_STANDIN_SYSTEM_H

#include "gpu/standin/standin.h"

enum { GUARD = 1 << 16 };

static inline size_t round_up(size_t size, size_t unit) {
    return (size + unit - 1) / unit * unit;
}

/* A multiple of GUARD. With no fd, new memory between inaccessible pages. */
char *map_pages(int fd, size_t size);
void unmap_pages(char *start, size_t size);
bool is_mapped(void *address);

/* It must be open. */
bool is_named(int fd, const char *name);
size_t size_of_file(int fd);
bool read_file(int fd, void *bytes, size_t size, size_t offset);
bool close_file(int fd);

/* The driver's own hold on an object of that name, or -1. Linux has no such objects. */
int open_win32(berth_gpu_handle handle, const char *name);

/* In memory.c. */
object *create_region(object_kind kind, char *bytes, size_t size, bool on_device);
int free_region(object *dead);
#define CAPACITY ((size_t)1 << 36)

#endif

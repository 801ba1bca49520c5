/* Also pages that can be exported, which Berth uses only here. */
#include "gpu/standin/system.h"

#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

enum { GRAIN = 2 << 20 };

/* Inaccessible, with more of the same on both sides. */
static char *reserve(size_t size) {
    char *start = mmap(NULL, round_up(size, GUARD) + 2 * GUARD, PROT_NONE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    RULE(start != MAP_FAILED, "the host is out of memory");
    return start + GUARD;
}

char *map_pages(int fd, size_t size) {
    char *start = reserve(size);
    int flags = MAP_FIXED | (fd < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED);
    RULE(mmap(start, size, PROT_READ | PROT_WRITE, flags, fd, 0) == start, "fd %d won't map", fd);
    return start;
}

void unmap_pages(char *start, size_t size) {
    munmap(start - GUARD, size + 2 * GUARD);
}

bool is_mapped(void *address) {
    return msync(address, 1, MS_ASYNC) == 0;
}

bool is_named(int fd, const char *name) {
    char path[64];
    char target[128] = "";
    (void)snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    RULE(readlink(path, target, sizeof target - 1) > 0, "fd %d is not open", fd);
    return strstr(target, name);
}

size_t size_of_file(int fd) {
    struct stat status;
    return fstat(fd, &status) == 0 ? (size_t)status.st_size : 0;
}

bool read_file(int fd, void *bytes, size_t size, size_t offset) {
    return pread(fd, bytes, size, (off_t)offset) > 0;
}

bool close_file(int fd) {
    return close(fd) == 0;
}

int open_win32(berth_gpu_handle handle, const char *name) {
    broken_rule("Linux has no Win32 handle, such as %p for %s", handle.win32.handle, name);
}

int driver_granularity(size_t *size, const berth_gpu_allocation_desc *desc, int option) {
    MAY_FAIL();
    *size = GRAIN;
    return desc->device == current_device() && option == 0 ? 0 : BERTH_GPU_INVALID_VALUE;
}

/* HIP exports a dma-buf, which it takes back as an opaque fd. Whether CUDA does is not known, so
 * this one does not. */
int driver_pages_create(void **pages, size_t size, const berth_gpu_allocation_desc *desc,
                        uint64_t flags) {
    MAY_FAIL();
    RULE(size % GRAIN == 0 && flags == 0 && desc->handle_types == BERTH_GPU_POSIX_FD,
         "exportable pages are asked for wrongly");
    if (size > CAPACITY)
        return BERTH_GPU_OUT_OF_MEMORY;
    object *made = *pages = object_create(PAGES);
    made->fd = memfd_create(STANDIN_HIP ? STANDIN_MEMORY : "standin-pages", MFD_CLOEXEC);
    RULE(ftruncate(made->fd, (off_t)size) == 0 && pwrite(made->fd, "stale", 5, 0) == 5, "no memfd");
    return 0;
}

int driver_pages_import(void **pages, void *fd, int type) {
    MAY_FAIL();
    if (type != BERTH_GPU_POSIX_FD || !is_named((int)(intptr_t)fd, "standin-pages"))
        return BERTH_GPU_INVALID_VALUE;
    object *made = *pages = object_create(PAGES);
    made->fd = dup((int)(intptr_t)fd);
    return 0;
}

int driver_pages_export(void *fd, void *pages, int type, uint64_t flags) {
    MAY_FAIL();
    RULE(type == BERTH_GPU_POSIX_FD && flags == 0, "pages are exported wrongly");
    *(int *)fd = dup(object_of(pages, PAGES)->fd);
    return 0;
}

int driver_pages_release(void *pages) {
    object *dead = object_of(pages, PAGES);
    close(dead->fd);
    object_destroy(dead);
    return 0;
}

int driver_range_reserve(void **address, size_t size, size_t alignment, void *hint,
                         uint64_t flags) {
    MAY_FAIL();
    RULE(size % GRAIN == 0 && !alignment && !hint && !flags, "addresses are reserved wrongly");
    *address = create_region(RANGE, reserve(size), size, true)->handle;
    return 0;
}

int driver_range_map(void *address, size_t size, size_t offset, void *pages, uint64_t flags) {
    MAY_FAIL();
    object *range = object_of(address, RANGE);
    int fd = object_of(pages, PAGES)->fd;
    if (size != range->size || size != size_of_file(fd) || offset || flags)
        return BERTH_GPU_INVALID_VALUE;
    range->users++;
    return mmap(range->bytes, size, PROT_READ | PROT_WRITE, MAP_FIXED | MAP_SHARED, fd, 0) ==
           MAP_FAILED;
}

int driver_range_allow(void *address, size_t size, const berth_gpu_access_desc *desc,
                       size_t count) {
    MAY_FAIL();
    lock();
    object *range = object_of(address, RANGE);
    range->accessible = range->users && size == range->size && count == 1 &&
                        desc->device == range->device && desc->access == BERTH_GPU_READ_WRITE;
    unlock();
    return 0;
}

int driver_range_unmap(void *address, size_t size) {
    object *range = object_of(address, RANGE);
    RULE(range->users-- == 1 && size == range->size, "a range is unmapped wrongly");
    return mprotect(range->bytes, size, PROT_NONE);
}

int driver_range_free(void *address, size_t size) {
    object *range = object_of(address, RANGE);
    RULE(size == range->size, "a range is freed in part");
    return free_region(range);
}

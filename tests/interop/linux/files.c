#include "interop/support.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/sendfile.h>

int make_named_file(const char *name, size_t size) {
    int fd = memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING);
    require(fd >= 0 && ftruncate(fd, (off_t)size) == 0);
    return fd;
}

int make_file(size_t size) {
    return make_named_file("berth-test", size);
}

int reopen(int fd, int flags) {
    char path[64];
    (void)snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    int other = open(path, flags | O_CLOEXEC);
    require(other >= 0);
    return other;
}

void make_pipe(int ends[2]) {
    require(pipe(ends) == 0);
}

void assert_still_open(int fd) {
    require(fcntl(fd, F_GETFD) >= 0);
}

int close_handle(int fd) {
    return close(fd);
}

void *map_file(int fd, size_t size) {
    void *bytes = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    require(bytes != MAP_FAILED);
    return bytes;
}

void unmap_file(void *bytes, size_t size) {
    require(munmap(bytes, size) == 0);
}

size_t page_size(void) {
    return (size_t)sysconf(_SC_PAGESIZE);
}

char *make_pages(size_t writable) {
    size_t page = page_size();
    char *pages = mmap(NULL, writable + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    require(mprotect(pages, writable, PROT_READ | PROT_WRITE) == 0);
    require(mprotect(pages + writable, page, PROT_READ) == 0);
    return pages;
}

void free_pages(char *pages, size_t writable) {
    unmap_file(pages, writable + 2 * page_size());
}

char *copy_file(const char *path) {
    char name[] = "berth-copy-XXXXXX";
    int original = open(path, O_RDONLY | O_CLOEXEC);
    int copy = mkstemp(name);
    while (sendfile(copy, original, NULL, 1 << 30) > 0) {
    }
    char *absolute = realpath(name, NULL);
    require(absolute && (close(original) | close(copy)) == 0);
    return absolute;
}

#include "os/file.h"

#include "os/linux/error.h"

#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <linux/magic.h>
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

static berth_status check_open(berth_handle handle) {
    if (handle < 0 || handle > INT_MAX || fcntl((int)handle, F_GETFD) < 0)
        return BERTH_FAIL(BERTH_INVALID_ARGUMENT, "handle %" PRIdPTR " is not an open fd", handle);
    return BERTH_OK;
}

berth_status berth_os_handle_duplicate(berth_handle handle, berth_handle *duplicate) {
    BERTH_TRY(check_open(handle));
    *duplicate = fcntl((int)handle, F_DUPFD_CLOEXEC, 0);
    return *duplicate < 0 ? berth_os_fail("duplicate the handle") : BERTH_OK;
}

void berth_os_handle_close(berth_handle handle) {
    if (handle >= 0 && handle <= INT_MAX)
        close((int)handle);
}

berth_status berth_os_file_create(const char *label, size_t size, berth_handle *file) {
    int fd = memfd_create(label, MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (fd < 0)
        return berth_os_fail("create shared memory");
    if (ftruncate(fd, (off_t)size) != 0 ||
        fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0) {
        berth_status status = berth_os_fail("size shared memory");
        close(fd);
        return status;
    }
    *file = fd;
    return BERTH_OK;
}

static berth_status take_opened(int fd, const char *name, berth_handle *file) {
    if (fd < 0)
        return BERTH_IN_CONTEXT(berth_os_fail("open it"), "name \"%s\"", name);
    *file = fd;
    return BERTH_OK;
}

/* Without O_NONBLOCK, a name that turns out to be a FIFO would hang us. */
static int open_flags(bool write) {
    return (write ? O_RDWR : O_RDONLY) | O_CLOEXEC | O_NONBLOCK | O_NOCTTY;
}

berth_status berth_os_file_open(const char *path, bool write, berth_handle *file) {
    return take_opened(open(path, open_flags(write)), path, file);
}

berth_status berth_os_path_beside(const char *neighbour, const char *name, char **path) {
    const char *slash = *name == '/' ? NULL : strrchr(neighbour, '/');
    int folder = slash ? (int)(slash + 1 - neighbour) : 0;
    return asprintf(path, "%.*s%s", folder, neighbour, name) < 0 ? BERTH_NO_MEMORY() : BERTH_OK;
}

berth_status berth_os_file_open_shared(const char *name, bool write, berth_handle *file) {
    return take_opened(shm_open(name, open_flags(write), 0), name, file);
}

berth_os_object berth_os_object_of(berth_handle handle) {
    struct stat attributes;
    if (handle < 0 || handle > INT_MAX || fstat((int)handle, &attributes) != 0)
        return (berth_os_object){0};
    return (berth_os_object){attributes.st_dev, attributes.st_ino, 0};
}

void berth_os_object_release(berth_os_object object) {
    (void)object;
}

bool berth_os_object_is_same(berth_os_object a, berth_os_object b) {
    return a.inode != 0 && a.inode == b.inode && a.device == b.device;
}

berth_status berth_os_file_inspect(berth_handle file, berth_os_file_info *info) {
    BERTH_TRY(check_open(file));
    int fd = (int)file;
    /* Seals first: a size read before them could be out of date by the time they are set. */
    int seals = fcntl(fd, F_GET_SEALS);
    if (seals < 0)
        seals = 0;
    struct stat attributes;
    struct statfs system;
    if (fstat(fd, &attributes) != 0 || fstatfs(fd, &system) != 0)
        return berth_os_fail("inspect the handle");
    bool dma_buf = system.f_type == DMA_BUF_MAGIC;
    if (!dma_buf && !S_ISREG(attributes.st_mode))
        return BERTH_FAIL(BERTH_INVALID_ARGUMENT,
                          "handle %d is not shared memory, a file or a dma-buf", fd);
    int flags = fcntl(fd, F_GETFL);
    if ((flags & O_ACCMODE) == O_WRONLY || (flags & O_PATH))
        return BERTH_FAIL(BERTH_INVALID_ARGUMENT, "handle %d is not open for reading", fd);
    *info = (berth_os_file_info){
        .size = (uint64_t)attributes.st_size,
        .writable =
            (flags & O_ACCMODE) == O_RDWR && !(seals & (F_SEAL_WRITE | F_SEAL_FUTURE_WRITE)),
        /* Seals do not stop a hole being punched, and a hole in huge pages can raise SIGBUS. */
        .sealed = (seals & F_SEAL_SHRINK) && system.f_type == TMPFS_MAGIC,
        .dma_buf = dma_buf,
    };
    return BERTH_OK;
}

bool berth_os_file_read(berth_handle file, uint64_t offset, void *bytes, size_t size) {
    return pread((int)file, bytes, size, (off_t)offset) == (ssize_t)size;
}

static berth_status map(size_t size, int protection, int flags, int fd, void **address) {
    void *mapping = mmap(NULL, size, protection, flags, fd, 0);
    if (mapping == MAP_FAILED)
        return BERTH_IN_CONTEXT(berth_os_fail("map the memory"), "size %zu", size);
    *address = mapping;
    return BERTH_OK;
}

berth_status berth_os_file_map_private(berth_handle file, size_t size, void **address) {
    return map(size, PROT_READ, MAP_PRIVATE | MAP_NORESERVE, (int)file, address);
}

berth_status berth_os_private_allow_writing(void *address, size_t size, bool allow) {
    /* The kernel would copy every locked page as soon as it became writable. */
    if (allow)
        (void)munlock(address, size);
    if (mprotect(address, size, PROT_READ | (allow ? PROT_WRITE : 0)) != 0)
        return berth_os_fail("protect the memory");
    return BERTH_OK;
}

static bool has_own_page(int pagemap, const void *address, size_t size) {
    enum { OF_FILE = 61, SWAPPED = 62, PRESENT = 63 };
    uint64_t entries[512];
    size_t page = (uintptr_t)address / berth_os_page_size();
    size_t end = ((uintptr_t)address + size - 1) / berth_os_page_size() + 1;
    for (size_t count = 0; page < end; page += count) {
        count = sizeof entries / sizeof *entries;
        count = count < end - page ? count : end - page;
        if (!berth_os_file_read(pagemap, page * sizeof *entries, entries, count * sizeof *entries))
            return false;
        for (size_t i = 0; i < count; i++)
            if ((entries[i] >> PRESENT | entries[i] >> SWAPPED) & ~(entries[i] >> OF_FILE) & 1)
                return true;
    }
    return false;
}

bool berth_os_private_revert(void *address, size_t size, uint64_t *mark) {
    /* It takes a page fault to make a copy. */
    struct rusage usage = {0};
    (void)getrusage(RUSAGE_SELF, &usage);
    uint64_t faults = (uint64_t)(usage.ru_minflt + usage.ru_majflt);
    if (faults != 0 && faults == *mark)
        return false;
    *mark = faults;
    int pagemap = open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC);
    bool written = pagemap >= 0 && has_own_page(pagemap, address, size);
    berth_os_handle_close(pagemap);
    if (written || pagemap < 0)
        (void)madvise(address, size, MADV_DONTNEED);
    return written;
}

berth_status berth_os_file_map(berth_handle file, size_t size, bool write, void **address) {
    return map(size, PROT_READ | (write ? PROT_WRITE : 0), MAP_SHARED, (int)file, address);
}

size_t berth_os_page_size(void) {
    return (size_t)sysconf(_SC_PAGESIZE);
}

berth_status berth_os_pages_allocate(size_t size, void **address) {
    return map(size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, address);
}

void berth_os_pages_unmap(void *address, size_t size) {
    if (address)
        munmap(address, size);
}

berth_status berth_os_pages_count(const void *address, size_t size, bool write, size_t *usable) {
    /* Nothing else tells a page's protection without touching the page. */
    FILE *maps = fopen("/proc/self/maps", "re");
    if (!maps)
        return berth_os_fail("read /proc/self/maps to check the pointer");
    uintptr_t start = (uintptr_t)address;
    uintptr_t reached = start;
    char *line = NULL;
    size_t capacity = 0;
    while (reached - start < size && getline(&line, &capacity, maps) > 0) {
        char *rest = NULL; /* a line reads "low-high rwxp ..." */
        uintptr_t low = strtoumax(line, &rest, 16);
        uintptr_t high = strtoumax(rest + 1, &rest, 16);
        if (high <= reached)
            continue;
        if (low > reached || rest[1] != 'r' || (write && rest[2] != 'w'))
            break;
        reached = high;
    }
    free(line);
    (void)fclose(maps);
    *usable = reached - start;
    return BERTH_OK;
}

void *berth_os_heap_allocate_aligned(size_t alignment, size_t size) {
    return aligned_alloc(alignment, size);
}

void berth_os_heap_free_aligned(void *address) {
    free(address);
}

size_t berth_os_heap_block_size(void *block) {
    return malloc_usable_size(block);
}

void berth_os_heap_trim(void) {
#ifdef __GLIBC__
    malloc_trim(0);
#endif
}

#include "interop/support.h"
#include "interop/windows/handles.h"

#include <stdio.h>

/* Of a real file, which like a plain memfd has an exact size and no seal. */
int make_file(size_t size) {
    char folder[MAX_PATH];
    char path[MAX_PATH];
    require(GetTempPathA(sizeof folder, folder) && GetTempFileNameA(folder, "brt", 0, path));
    HANDLE file = CreateFileA(path, GENERIC_READ | GENERIC_WRITE, 0, NULL, CREATE_ALWAYS,
                              FILE_FLAG_DELETE_ON_CLOSE, NULL);
    HANDLE mapping = CreateFileMappingA(file, NULL, PAGE_READWRITE, 0, (DWORD)size, NULL);
    require(mapping && CloseHandle(file));
    return number_of(mapping);
}

int make_named_file(const char *name, size_t size) {
    static _Atomic unsigned count;
    char unique[128];
    (void)snprintf(unique, sizeof unique, "%s-%lu-%u", name, GetCurrentProcessId(), count++);
    HANDLE mapping =
        CreateFileMappingA(INVALID_HANDLE_VALUE, NULL, PAGE_READWRITE, 0, (DWORD)size, unique);
    require(mapping);
    return number_of(mapping);
}

int reopen(int fd, int flags) {
    HANDLE other = NULL;
    require(DuplicateHandle(GetCurrentProcess(), handle_of(fd), GetCurrentProcess(), &other,
                            flags == O_RDONLY ? FILE_MAP_READ : SECTION_QUERY, FALSE, 0));
    return number_of(other);
}

void make_pipe(int ends[2]) {
    HANDLE reading = NULL;
    HANDLE writing = NULL;
    require(CreatePipe(&reading, &writing, NULL, 0));
    ends[0] = number_of(reading);
    ends[1] = number_of(writing);
}

void assert_still_open(int fd) {
    require(GetHandleInformation(handle_of(fd), &(DWORD){0}));
}

int close_handle(int fd) {
    return CloseHandle(handle_of(fd)) ? 0 : -1;
}

void *map_file(int fd, size_t size) {
    void *bytes = MapViewOfFile(handle_of(fd), FILE_MAP_WRITE, 0, 0, size);
    require(bytes);
    return bytes;
}

void unmap_file(void *bytes, size_t size) {
    (void)size;
    require(UnmapViewOfFile(bytes));
}

size_t page_size(void) {
    SYSTEM_INFO system;
    GetSystemInfo(&system);
    return system.dwPageSize;
}

char *make_pages(size_t writable) {
    char *pages = VirtualAlloc(NULL, writable + 2 * page_size(), MEM_RESERVE, PAGE_NOACCESS);
    require(pages && VirtualAlloc(pages, writable, MEM_COMMIT, PAGE_READWRITE) &&
            VirtualAlloc(pages + writable, page_size(), MEM_COMMIT, PAGE_READONLY));
    return pages;
}

void free_pages(char *pages, size_t writable) {
    (void)writable;
    require(VirtualFree(pages, 0, MEM_RELEASE));
}

char *copy_file(const char *path) {
    char folder[MAX_PATH];
    char *copy = malloc(MAX_PATH);
    require(copy && GetTempPathA(sizeof folder, folder) &&
            GetTempFileNameA(folder, "brt", 0, copy));
    require(CopyFileA(path, copy, FALSE));
    return copy;
}

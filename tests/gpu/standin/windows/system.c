#include "gpu/standin/system.h"

#include "interop/windows/handles.h"

#include <wchar.h>
#include <winternl.h>

char *map_pages(int fd, size_t size) {
    char *room = fd < 0 ? VirtualAlloc(NULL, size + 2 * GUARD, MEM_RESERVE, PAGE_NOACCESS) : NULL;
    char *start = fd < 0 ? VirtualAlloc(room + GUARD, size, MEM_COMMIT, PAGE_READWRITE)
                         : MapViewOfFile(handle_of(fd), FILE_MAP_WRITE, 0, 0, 0);
    RULE(start, "handle %d won't map", fd);
    return start;
}

void unmap_pages(char *start, size_t size) {
    (void)size;
    RULE(UnmapViewOfFile(start) || VirtualFree(start - GUARD, 0, MEM_RELEASE), "nothing is mapped");
}

bool is_mapped(void *address) {
    MEMORY_BASIC_INFORMATION region;
    return VirtualQuery(address, &region, sizeof region) && region.State == MEM_COMMIT;
}

bool is_named(int fd, const char *name) {
    struct {
        UNICODE_STRING name;
        wchar_t room[MAX_PATH];
    } found = {0};
    wchar_t wanted[MAX_PATH];
    RULE(NtQueryObject(handle_of(fd), ObjectNameInformation, &found, sizeof found, NULL) == 0,
         "handle %d is not open", fd);
    return found.name.Length && MultiByteToWideChar(CP_ACP, 0, name, -1, wanted, MAX_PATH) &&
           wcsstr(found.name.Buffer, wanted);
}

size_t size_of_file(int fd) {
    char *view = map_pages(fd, 0);
    MEMORY_BASIC_INFORMATION region;
    VirtualQuery(view, &region, sizeof region);
    unmap_pages(view, 0);
    return region.RegionSize;
}

bool read_file(int fd, void *bytes, size_t size, size_t offset) {
    char *view = map_pages(fd, 0);
    bool inside = offset + size <= size_of_file(fd);
    memcpy(bytes, view + offset, inside ? size : 0);
    unmap_pages(view, 0);
    return inside;
}

bool close_file(int fd) {
    return CloseHandle(handle_of(fd));
}

/* A KMT handle is played by an ordinary one. What the stand-in for Direct3D makes has its adapter
 * in its name, and opens only on that GPU. */
int open_win32(berth_gpu_handle handle, const char *name) {
    RULE(!handle.win32.handle != !handle.win32.name, "either a handle or a name must be given");
    HANDLE own = NULL;
    if (handle.win32.name)
        own = OpenFileMappingW(FILE_MAP_ALL_ACCESS, FALSE, handle.win32.name);
    else if ((intptr_t)handle.win32.handle > 0)
        DuplicateHandle(GetCurrentProcess(), handle.win32.handle, GetCurrentProcess(), &own, 0,
                        FALSE, DUPLICATE_SAME_ACCESS);
    if (!own)
        return -1;
    int fd = number_of(own);
    const char *adapter = STANDIN_HIP ? "adapter-2" : "adapter-1";
    if (is_named(fd, name) &&
        (!is_named(fd, "adapter-") || (is_named(fd, adapter) && current_device() == 0)))
        return fd;
    CloseHandle(own);
    return -1;
}

/* Berth exports no GPU's pages here, but looks these calls up with the rest. */
#pragma GCC diagnostic ignored "-Wunused-parameter"
#define NEVER(name, ...)                                    \
    int driver_##name(__VA_ARGS__) {                        \
        broken_rule("on Windows, " #name " has no caller"); \
    }
// clang-format off
/* NOLINTBEGIN(misc-unused-parameters) */
NEVER(granularity, size_t *size, const berth_gpu_allocation_desc *desc, int option)
NEVER(pages_create, void **pages, size_t size, const berth_gpu_allocation_desc *desc, uint64_t flags)
NEVER(pages_import, void **pages, void *fd, int type)
NEVER(pages_export, void *fd, void *pages, int type, uint64_t flags)
NEVER(pages_release, void *pages)
NEVER(range_reserve, void **address, size_t size, size_t alignment, void *hint, uint64_t flags)
NEVER(range_map, void *address, size_t size, size_t offset, void *pages, uint64_t flags)
NEVER(range_allow, void *address, size_t size, const berth_gpu_access_desc *desc, size_t count)
NEVER(range_unmap, void *address, size_t size)
NEVER(range_free, void *address, size_t size)
/* NOLINTEND(misc-unused-parameters) */
// clang-format on

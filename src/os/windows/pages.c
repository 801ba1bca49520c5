/* This process's address space. */
#include "os/file.h"
#include "os/windows/win32.h"

#include <malloc.h>
#include <stdlib.h>

/* A view keeps its memory alive, but only a handle keeps a name or a lock. */
typedef struct kept_handle {
    struct kept_handle *next;
    void *view;
    HANDLE handle;
} kept_handle;

static kept_handle *kept;
static SRWLOCK kept_lock = SRWLOCK_INIT;

berth_status berth_win32_view_keep(void *view, HANDLE handle) {
    kept_handle *entry = malloc(sizeof *entry);
    if (!entry) {
        UnmapViewOfFile(view);
        CloseHandle(handle);
        return BERTH_NO_MEMORY();
    }
    AcquireSRWLockExclusive(&kept_lock);
    *entry = (kept_handle){kept, view, handle};
    kept = entry;
    ReleaseSRWLockExclusive(&kept_lock);
    return BERTH_OK;
}

static kept_handle *take_kept(const void *view) {
    AcquireSRWLockExclusive(&kept_lock);
    kept_handle **link = &kept;
    while (*link && (*link)->view != view)
        link = &(*link)->next;
    kept_handle *entry = *link;
    if (entry)
        *link = entry->next;
    ReleaseSRWLockExclusive(&kept_lock);
    return entry;
}

size_t berth_os_page_size(void) {
    SYSTEM_INFO system;
    GetSystemInfo(&system);
    return system.dwPageSize;
}

berth_status berth_os_pages_allocate(size_t size, void **address) {
    void *pages = VirtualAlloc(NULL, size, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE);
    if (!pages)
        return BERTH_IN_CONTEXT(berth_os_fail("map the memory"), "size %zu", size);
    *address = pages;
    return BERTH_OK;
}

void berth_os_pages_unmap(void *address, size_t size) {
    (void)size;
    MEMORY_BASIC_INFORMATION region;
    if (!address || !VirtualQuery(address, &region, sizeof region))
        return;
    if (region.Type == MEM_PRIVATE) {
        VirtualFree(address, 0, MEM_RELEASE);
        return;
    }
    /* First, while no other view can get this address. */
    kept_handle *entry = take_kept(address);
    UnmapViewOfFile(address);
    if (entry)
        CloseHandle(entry->handle);
    free(entry);
}

berth_status berth_os_pages_count(const void *address, size_t size, bool write, size_t *usable) {
    const DWORD writable =
        PAGE_READWRITE | PAGE_WRITECOPY | PAGE_EXECUTE_READWRITE | PAGE_EXECUTE_WRITECOPY;
    const DWORD wanted = writable | (write ? 0 : PAGE_READONLY | PAGE_EXECUTE_READ);
    uintptr_t start = (uintptr_t)address;
    MEMORY_BASIC_INFORMATION region;
    *usable = 0;
    while (*usable < size && VirtualQuery((void *)(start + *usable), &region, sizeof region) &&
           region.State == MEM_COMMIT && region.Protect & wanted && !(region.Protect & PAGE_GUARD))
        *usable = (uintptr_t)region.BaseAddress + region.RegionSize - start;
    return BERTH_OK;
}

void *berth_os_heap_allocate_aligned(size_t alignment, size_t size) {
    return _aligned_malloc(size, alignment);
}

void berth_os_heap_free_aligned(void *address) {
    _aligned_free(address);
}

/* Windows's heap gives back a large block as it is freed. */
void berth_os_heap_trim(void) {}

/* Libraries that are built with Microsoft's compiler allocate from its C library's heap, which need
 * not be ours. */
size_t berth_os_heap_block_size(void *block) {
    HMODULE runtime = GetModuleHandleW(L"ucrtbase.dll");
    void *entry = runtime ? (void *)GetProcAddress(runtime, "_get_heap_handle") : NULL;
    HANDLE heap = entry ? ((HANDLE(*)(void))entry)() : GetProcessHeap();
    return HeapValidate(heap, 0, block) ? HeapSize(heap, 0, block) : 0;
}

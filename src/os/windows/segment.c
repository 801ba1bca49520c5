/* Named file mappings, which the system frees however their users end. The names are those of one
 * login session. A claim is a name too, of an event that is never set.
 *
 * A segment can be found from the start, so until it is whole it fails its finder's check. */
#include "os/segment.h"

#include "os/windows/owner.h"

#include <inttypes.h>
#include <stdio.h>

/* A name is taken for as long as anyone holds a damaged segment, or looks at an abandoned one. */
enum { NAMES = 16, CLAIM = -1 };

typedef struct name {
    char text[BERTH_WIN32_USER_CAPACITY + 64];
} name;

static berth_status name_for(uint32_t number, size_t size, int index, name *made) {
    char user[BERTH_WIN32_USER_CAPACITY];
    BERTH_TRY(berth_win32_user(user));
    (void)snprintf(made->text, sizeof made->text, "Local\\berth-weights-%s-%08" PRIx32 "-%zu.%d",
                   user, number, size, index);
    return BERTH_OK;
}

/* Takes the mapping, also on failure. */
static berth_status attach(HANDLE mapping, size_t size, bool write, void **address) {
    void *view = NULL;
    berth_status status = berth_os_file_map((berth_handle)mapping, size, write, &view);
    if (status != BERTH_OK) {
        CloseHandle(mapping);
        return status;
    }
    BERTH_TRY(berth_win32_view_keep(view, mapping));
    *address = view;
    return BERTH_OK;
}

bool berth_os_segment_find(uint32_t number, size_t size, int *cursor, void **address) {
    name wanted;
    while (*cursor < NAMES && name_for(number, size, (*cursor)++, &wanted) == BERTH_OK) {
        HANDLE mapping = OpenFileMappingA(FILE_MAP_READ | READ_CONTROL, FALSE, wanted.text);
        /* Anyone may take a name, but not give an object away. */
        if (mapping && !berth_win32_is_own(mapping))
            CloseHandle(mapping);
        else if (mapping && attach(mapping, size, false, address) == BERTH_OK)
            return true;
    }
    return false;
}

static berth_status take_claim(uint32_t number, size_t size, SECURITY_ATTRIBUTES *access,
                               berth_handle *claim) {
    name wanted;
    BERTH_TRY(name_for(number, size, CLAIM, &wanted));
    HANDLE event = CreateEventA(access, TRUE, FALSE, wanted.text);
    if (!event)
        return berth_os_fail("claim the shared memory");
    if (GetLastError() == ERROR_ALREADY_EXISTS) {
        CloseHandle(event);
        return BERTH_FAIL(BERTH_TIMEOUT, "another process is still writing the shared memory");
    }
    *claim = (berth_handle)event;
    return BERTH_OK;
}

static berth_status create(uint32_t number, size_t size, SECURITY_ATTRIBUTES *access,
                           void **address) {
    for (int index = 0; index < NAMES; index++) {
        name wanted;
        BERTH_TRY(name_for(number, size, index, &wanted));
        HANDLE mapping = CreateFileMappingA(INVALID_HANDLE_VALUE, access, PAGE_READWRITE,
                                            (DWORD)(size >> 32), (DWORD)size, wanted.text);
        if (!mapping)
            return berth_os_fail("create shared memory");
        if (GetLastError() != ERROR_ALREADY_EXISTS)
            return attach(mapping, size, true, address);
        CloseHandle(mapping);
    }
    return BERTH_FAIL(BERTH_SYSTEM_ERROR, "all names for the shared memory are taken");
}

berth_status berth_os_segment_claim(uint32_t number, size_t size, berth_handle *claim,
                                    void **address) {
    SECURITY_ATTRIBUTES access;
    BERTH_TRY(berth_win32_access(0, &access));
    berth_status status = take_claim(number, size, &access, claim);
    if (status == BERTH_OK && (status = create(number, size, &access, address)) != BERTH_OK)
        berth_os_segment_abandon(*claim);
    LocalFree(access.lpSecurityDescriptor);
    return status;
}

/* Its pages were committed with it. */
void berth_os_segment_populate(void *address, size_t size) {
    (void)address, (void)size;
}

void berth_os_segment_publish(berth_handle claim) {
    berth_os_handle_close(claim);
}

void berth_os_segment_abandon(berth_handle claim) {
    berth_os_handle_close(claim);
}

/* The system has done so. */
void berth_os_segments_sweep(void) {}

berth_status berth_os_pages_allocate_huge(size_t size, void **address) {
    return berth_os_pages_allocate(size, address);
}

berth_status berth_os_pages_make_read_only(void *address, size_t size) {
    return VirtualProtect(address, size, PAGE_READONLY, &(DWORD){0})
               ? BERTH_OK
               : berth_os_fail("protect the memory");
}

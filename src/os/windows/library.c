#include "os/library.h"

#include "os/windows/win32.h"

#include <stdlib.h>
#include <wchar.h>

enum { LONGEST_PATH = 32768 };

static HMODULE load_file(const wchar_t *absolute) {
    return LoadLibraryExW(absolute, NULL,
                          LOAD_LIBRARY_SEARCH_DLL_LOAD_DIR | LOAD_LIBRARY_SEARCH_DEFAULT_DIRS);
}

static bool is_absolute(const wchar_t *path) {
    return wcsncmp(path, L"\\\\", 2) == 0 ||
           (path[0] && path[1] == L':' && wcsspn(path + 2, L"\\/"));
}

/* An entry that is empty or relative would lead to the working folder. */
static bool find_on_path(const wchar_t *name, wchar_t *folders, wchar_t *found) {
    GetEnvironmentVariableW(L"PATH", folders, LONGEST_PATH);
    for (wchar_t *folder = folders, *end = NULL; folder; folder = end ? end + 1 : NULL) {
        if ((end = wcschr(folder, L';')))
            *end = L'\0';
        if (is_absolute(folder) && SearchPathW(folder, name, NULL, LONGEST_PATH, found, NULL))
            return true;
    }
    SetLastError(ERROR_MOD_NOT_FOUND);
    return false;
}

/* Unlike the default search, never in the working folder, where anyone may have left a library.
 * PATH is where AMD's SDK is found. */
static HMODULE load(const wchar_t *name, wchar_t *folders, wchar_t *found) {
    if (wcspbrk(name, L"\\/"))
        return GetFullPathNameW(name, LONGEST_PATH, found, NULL) ? load_file(found) : NULL;
    HMODULE library = LoadLibraryExW(name, NULL, LOAD_LIBRARY_SEARCH_DEFAULT_DIRS);
    if (library || GetLastError() != ERROR_MOD_NOT_FOUND)
        return library;
    return find_on_path(name, folders, found) ? load_file(found) : NULL;
}

berth_status berth_os_library_open(const char *name, void **library) {
    wchar_t *wide = NULL;
    *library = NULL;
    BERTH_TRY(berth_win32_widen(name, &wide));
    wchar_t *room = calloc((size_t)2 * LONGEST_PATH, sizeof *room);
    /* A damaged library would otherwise put a dialog on the host's screen. */
    DWORD mode = 0;
    SetThreadErrorMode(SEM_FAILCRITICALERRORS, &mode);
    berth_status status = BERTH_OK;
    if (!room)
        status = BERTH_NO_MEMORY();
    else if (!(*library = load(wide, room, room + LONGEST_PATH)))
        status = berth_os_fail("load it");
    SetThreadErrorMode(mode, NULL);
    free(room);
    free(wide);
    return BERTH_IN_CONTEXT(status, "%s", name);
}

void *berth_os_library_symbol(void *library, const char *name) {
    return (void *)GetProcAddress(library, name);
}

char *berth_os_library_path(const void *address) {
    const DWORD how =
        GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_UNCHANGED_REFCOUNT;
    HMODULE library = NULL;
    wchar_t *wide = calloc(LONGEST_PATH, sizeof *wide);
    char *path = NULL;
    if (wide && GetModuleHandleExW(how, address, &library) &&
        GetModuleFileNameW(library, wide, LONGEST_PATH))
        (void)berth_win32_narrow(wide, &path);
    free(wide);
    return path;
}

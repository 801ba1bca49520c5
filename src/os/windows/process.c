/* Our programs have UTF-8 as their code page, through program.manifest. So their arguments and
 * variables are UTF-8, and so are the paths that the C library and the calls ending in A take. */
#include "os/process.h"

#include "os/windows/win32.h"

#include <fcntl.h>
#include <io.h>
#include <stdlib.h>
#include <string.h>

static UINT console_code_page;

static void restore_console(void) {
    (void)fflush(NULL);
    SetConsoleOutputCP(console_code_page);
}

void berth_os_streams_prepare(void) {
    _setmode(_fileno(stdin), _O_BINARY);
    console_code_page = GetConsoleOutputCP();
    if (console_code_page && atexit(restore_console) == 0)
        SetConsoleOutputCP(CP_UTF8);
}

void berth_os_variable_default(const char *name, const char *value) {
    if (!getenv(name))
        _putenv_s(name, value);
}

/* One that takes escape sequences. */
bool berth_os_is_terminal(FILE *stream) {
    DWORD mode = 0;
    return GetConsoleMode((HANDLE)_get_osfhandle(_fileno(stream)), &mode) &&
           mode & ENABLE_VIRTUAL_TERMINAL_PROCESSING;
}

berth_status berth_os_folder_make(const char *path) {
    return CreateDirectoryA(path, NULL) || GetLastError() == ERROR_ALREADY_EXISTS
               ? BERTH_OK
               : berth_os_fail("make the folder");
}

/* Such as "aux", whose full path is then \\.\aux. */
bool berth_os_name_is_reserved(const char *name) {
    char full[16] = "";
    GetFullPathNameA(name, sizeof full, full, NULL);
    return strncmp(full, "\\\\.\\", 4) == 0;
}

berth_status berth_os_path_native(const char *path, berth_os_char **native) {
    return berth_win32_widen(path, native);
}

char *berth_os_path_absolute(const char *path) {
    return GetFileAttributesA(path) == INVALID_FILE_ATTRIBUTES ? NULL : _fullpath(NULL, path, 0);
}

static char *join(const char *folder, const char *name, size_t length) {
    size_t size = strlen(folder) + length + 2;
    char *path = malloc(size);
    if (path)
        (void)snprintf(path, size, "%s\\%.*s", folder, (int)length, name);
    return path;
}

/* The system matches one part of a path at a time. */
char *berth_os_path_match(const char *folder, const char *pattern) {
    size_t length = strcspn(pattern, "/");
    char *wanted = join(folder, pattern, length);
    WIN32_FIND_DATAA entry;
    HANDLE search = wanted ? FindFirstFileA(wanted, &entry) : INVALID_HANDLE_VALUE;
    free(wanted);
    if (search == INVALID_HANDLE_VALUE)
        return NULL;
    char *last = NULL;
    do {
        char *path = join(folder, entry.cFileName, strlen(entry.cFileName));
        char *found = !path             ? NULL
                      : pattern[length] ? berth_os_path_match(path, pattern + length + 1)
                                        : berth_os_path_absolute(path);
        bool later = found && (!last || strcmp(found, last) > 0);
        free(later ? last : found);
        last = later ? found : last;
        free(path);
    } while (FindNextFileA(search, &entry));
    FindClose(search);
    return last;
}

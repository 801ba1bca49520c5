#include "os/windows/win32.h"

#include <bcrypt.h>
#include <stdlib.h>
#include <wchar.h>

berth_status berth_os_fail(const char *action) {
    DWORD code = GetLastError();
    wchar_t wide[128] = L"";
    char text[3 * ARRAYSIZE(wide)] = "";
    DWORD length = FormatMessageW(FORMAT_MESSAGE_FROM_SYSTEM | FORMAT_MESSAGE_IGNORE_INSERTS |
                                      FORMAT_MESSAGE_MAX_WIDTH_MASK,
                                  NULL, code, 0, wide, ARRAYSIZE(wide), NULL);
    while (length > 0 && wcschr(L" .\r\n", wide[length - 1]))
        length--;
    WideCharToMultiByte(CP_UTF8, 0, wide, (int)length, text, sizeof text - 1, NULL, NULL);
    berth_set_error("cannot %s: %s (error %u)", action, text, (unsigned)code);
    bool no_memory = code == ERROR_NOT_ENOUGH_MEMORY || code == ERROR_OUTOFMEMORY ||
                     code == ERROR_COMMITMENT_LIMIT;
    return no_memory ? BERTH_OUT_OF_MEMORY : BERTH_SYSTEM_ERROR;
}

berth_status berth_win32_widen(const char *text, wchar_t **wide) {
    *wide = NULL;
    int count = MultiByteToWideChar(CP_UTF8, MB_ERR_INVALID_CHARS, text, -1, NULL, 0);
    if (count <= 0)
        return BERTH_FAIL(BERTH_INVALID_ARGUMENT, "the name is not UTF-8");
    if (!(*wide = malloc((size_t)count * sizeof **wide)))
        return BERTH_NO_MEMORY();
    MultiByteToWideChar(CP_UTF8, 0, text, -1, *wide, count);
    return BERTH_OK;
}

berth_status berth_win32_narrow(const wchar_t *wide, char **text) {
    *text = NULL;
    int size = WideCharToMultiByte(CP_UTF8, WC_ERR_INVALID_CHARS, wide, -1, NULL, 0, NULL, NULL);
    if (size <= 0)
        return BERTH_FAIL(BERTH_INVALID_ARGUMENT, "the name is not UTF-16");
    if (!(*text = malloc((size_t)size)))
        return BERTH_NO_MEMORY();
    WideCharToMultiByte(CP_UTF8, 0, wide, -1, *text, size, NULL, NULL);
    return BERTH_OK;
}

static berth_status lengthen(const wchar_t *given, wchar_t **result) {
    static const wchar_t on_drive[] = L"\\\\?\\";
    static const wchar_t on_server[] = L"\\\\?\\UNC";
    DWORD count = GetFullPathNameW(given, 0, NULL, NULL);
    if (count == 0)
        return berth_os_fail("use the path");
    wchar_t *room = calloc(ARRAYSIZE(on_server) + count, sizeof *room);
    if (!room)
        return BERTH_NO_MEMORY();
    wchar_t *full = room + ARRAYSIZE(on_server);
    /* Leaves it empty if another thread has just changed to a longer folder. */
    GetFullPathNameW(given, count, full, NULL);
    const wchar_t *prefix = on_drive;
    if (wcsncmp(full, L"\\\\", 2) == 0)
        prefix = full[2] == L'?' || full[2] == L'.' ? L"" : on_server;
    full += prefix == on_server;
    wmemcpy(room, prefix, wcslen(prefix) + 1);
    wmemmove(room + wcslen(prefix), full, wcslen(full) + 1);
    *result = room;
    return BERTH_OK;
}

berth_status berth_win32_long_path(const char *path, wchar_t **wide) {
    wchar_t *given = NULL;
    *wide = NULL;
    BERTH_TRY(berth_win32_widen(path, &given));
    berth_status status = lengthen(given, wide);
    free(given);
    return status;
}

berth_status berth_win32_random(void *bytes, size_t size) {
    if (BCryptGenRandom(NULL, bytes, (ULONG)size, BCRYPT_USE_SYSTEM_PREFERRED_RNG) != 0)
        return BERTH_FAIL(BERTH_SYSTEM_ERROR, "the system gives no random numbers");
    return BERTH_OK;
}

berth_status berth_win32_event_create(HANDLE *event) {
    *event = CreateEventW(NULL, TRUE, FALSE, NULL);
    return *event ? BERTH_OK : berth_os_fail("make an event");
}

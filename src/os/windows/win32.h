/* The Win32 API, and what the files of this folder share. Nothing else includes this. */
#ifndef BERTH_OS_WINDOWS_WIN32_H
#define BERTH_OS_WINDOWS_WIN32_H

#include "os/file.h"

#define WIN32_LEAN_AND_MEAN
#include <windows.h>

/* Turns GetLastError() into a status. */
berth_status berth_os_fail(const char *action);

/* The caller frees either result. Both refuse text that is not well formed. */
berth_status berth_win32_widen(const char *text, wchar_t **wide);
berth_status berth_win32_narrow(const wchar_t *wide, char **text);
/* Absolute, and in the form that may be longer than MAX_PATH. The caller frees it. */
berth_status berth_win32_long_path(const char *path, wchar_t **wide);

/* What is left until a deadline, rounded up. */
DWORD berth_win32_milliseconds_until(uint64_t deadline_ns);
berth_status berth_win32_random(void *bytes, size_t size);
/* One that stays set until it is reset. */
berth_status berth_win32_event_create(HANDLE *event);

/* Takes the handle, and closes it when the view is unmapped. On failure it does both at once. */
berth_status berth_win32_view_keep(void *view, HANDLE handle);
/* A file mapping of all of an open file. */
berth_status berth_win32_mapping_of(HANDLE file, bool write, berth_handle *mapping);

#endif

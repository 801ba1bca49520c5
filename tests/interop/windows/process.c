#include "interop/process.h"

#include "interop/windows/handles.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <wchar.h>
#include <winternl.h>

#define PEER_VARIABLE "BERTH_TEST_PEER"

const bool has_fork = false;

static _Noreturn void give_up(const char *what) {
    (void)fprintf(stderr, "%s: error %lu\n", what, GetLastError());
    abort();
}

uint64_t now_ns(void) {
    LARGE_INTEGER count;
    LARGE_INTEGER frequency;
    QueryPerformanceCounter(&count);
    QueryPerformanceFrequency(&frequency);
    return (uint64_t)((long double)count.QuadPart * 1e9L / (long double)frequency.QuadPart);
}

void sleep_ns(uint64_t ns) {
    Sleep((DWORD)((ns + MILLISECOND - 1) / MILLISECOND));
}

uint64_t processor_time_ns(void) {
    uint64_t ticks[4];
    FILETIME *times = (FILETIME *)ticks;
    if (!GetProcessTimes(GetCurrentProcess(), times, times + 1, times + 2, times + 3))
        give_up("GetProcessTimes");
    return (ticks[2] + ticks[3]) * 100;
}

typedef struct errand {
    int (*body)(void *argument);
    void *argument;
} errand;

static DWORD WINAPI run_errand(void *given) {
    errand self = *(errand *)given;
    free(given);
    return (DWORD)self.body(self.argument);
}

pid_t child_start(int (*body)(void *argument), void *argument) {
    errand *given = malloc(sizeof *given);
    if (!given)
        give_up("malloc");
    *given = (errand){body, argument};
    HANDLE thread = CreateThread(NULL, 0, run_errand, given, 0, NULL);
    if (!thread)
        give_up("CreateThread");
    return number_of(thread);
}

/* A peer is this program again. A variable tells it of a file mapping that holds its orders. */
typedef struct orders {
    intptr_t body; /* from the start of the program */
    peer_gifts gifts;
} orders;

static intptr_t program_start(void) {
    return (intptr_t)GetModuleHandleW(NULL);
}

static size_t views_at_start;

__attribute__((constructor)) static void start_up(void) {
    views_at_start = count_shared_mappings();
    const char *mapping = getenv(PEER_VARIABLE);
    if (!mapping)
        return;
    const orders *given =
        MapViewOfFile(handle_of(strtol(mapping, NULL, 10)), FILE_MAP_READ, 0, 0, 0);
    if (!given)
        give_up("reading a peer's orders");
    ExitProcess((UINT)((peer_body *)(program_start() + given->body))(&given->gifts));
}

static void set_inherited(const peer_gifts *gifts, DWORD flag) {
    for (size_t i = 0; i < sizeof gifts->handles / sizeof *gifts->handles; i++)
        if (gifts->handles[i] &&
            !SetHandleInformation(handle_of(gifts->handles[i]), HANDLE_FLAG_INHERIT, flag))
            give_up("SetHandleInformation");
}

pid_t peer_start(peer_body *body, peer_gifts gifts) {
    SECURITY_ATTRIBUTES inherited = {sizeof inherited, NULL, TRUE};
    HANDLE mapping = CreateFileMappingW(INVALID_HANDLE_VALUE, &inherited, PAGE_READWRITE, 0,
                                        sizeof(orders), NULL);
    orders *written = MapViewOfFile(mapping, FILE_MAP_WRITE, 0, 0, 0);
    if (!written)
        give_up("writing a peer's orders");
    *written = (orders){(intptr_t)body - program_start(), gifts};
    UnmapViewOfFile(written);
    char number[16];
    (void)snprintf(number, sizeof number, "%d", number_of(mapping));
    SetEnvironmentVariableA(PEER_VARIABLE, number);
    set_inherited(&gifts, HANDLE_FLAG_INHERIT);
    wchar_t program[MAX_PATH];
    PROCESS_INFORMATION peer;
    if (!GetModuleFileNameW(NULL, program, MAX_PATH) ||
        !CreateProcessW(program, NULL, NULL, NULL, TRUE, 0, NULL, NULL,
                        &(STARTUPINFOW){.cb = sizeof(STARTUPINFOW)}, &peer))
        give_up("CreateProcess");
    set_inherited(&gifts, 0);
    CloseHandle(mapping);
    CloseHandle(peer.hThread);
    return number_of(peer.hProcess);
}

int child_finish(pid_t child) {
    HANDLE handle = handle_of(child);
    DWORD code = 0;
    WaitForSingleObject(handle, INFINITE);
    if (!GetExitCodeProcess(handle, &code) && !GetExitCodeThread(handle, &code))
        give_up("GetExitCodeThread");
    CloseHandle(handle);
    return (int)code;
}

void child_kill(pid_t child) {
    TerminateProcess(handle_of(child), 1);
    (void)child_finish(child);
}

void *library_symbol(const char *library, const char *name) {
    HMODULE opened =
        LoadLibraryExA(library, NULL, strchr(library, '/') ? LOAD_WITH_ALTERED_SEARCH_PATH : 0);
    void *symbol = opened ? (void *)GetProcAddress(opened, name) : NULL;
    if (!symbol)
        give_up(opened ? name : library);
    return symbol;
}

const void *system_path(const char *path) {
    static wchar_t wide[MAX_PATH];
    if (!MultiByteToWideChar(CP_ACP, 0, path, -1, wide, MAX_PATH))
        give_up(path);
    return wide;
}

/* Of a kind that Berth holds. The system's pool of threads and the compiler's library keep others,
 * and a GPU's stand-in keeps events. */
static bool is_counted(HANDLE handle) {
    struct {
        UNICODE_STRING name;
        char room[512];
    } type = {0};
    if (NtQueryObject(handle, ObjectTypeInformation, &type, sizeof type, NULL) != 0)
        return true;
    if (wcscmp(type.name.Buffer, L"Event") == 0)
        return !GetModuleHandleA("nvcuda.dll");
    return wcsstr(L"Section File Process Token Timer", type.name.Buffer);
}

/* One by one, since Wine's GetProcessHandleCount always says 0. Low numbers are given out first. */
size_t count_fds(void) {
    enum { STEP = 4, LONGEST_GAP = 256 * STEP };
    size_t count = 0;
    for (intptr_t number = STEP, last = 0; number - last < LONGEST_GAP; number += STEP)
        if (GetHandleInformation(handle_of(number), &(DWORD){0})) {
            count += is_counted(handle_of(number));
            last = number;
        }
    return count;
}

static size_t count_writable_views(bool with_semaphores) {
    size_t count = 0;
    MEMORY_BASIC_INFORMATION region;
    for (const char *at = NULL; VirtualQuery(at, &region, sizeof region); at += region.RegionSize) {
        char start[8] = "";
        count += region.Type == MEM_MAPPED && region.AllocationBase == at &&
                 region.Protect == PAGE_READWRITE &&
                 ReadProcessMemory(GetCurrentProcess(), at, start, sizeof start, NULL) &&
                 (with_semaphores || memcmp(start, "berthsem", sizeof start) != 0);
    }
    return count - views_at_start;
}

size_t count_shared_mappings(void) {
    return count_writable_views(true);
}

size_t count_memory_mappings(void) {
    return count_writable_views(false);
}

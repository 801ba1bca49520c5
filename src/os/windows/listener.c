#include "os/listener.h"

#include "os/windows/owner.h"
#include "os/windows/pipe.h"

#include <inttypes.h>
#include <psapi.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

/* Holds any message of ours, so that sending never waits. */
enum { BUFFER_SIZE = 64 << 10 };

typedef struct state {
    HANDLE file; /* which the system removes, however we end */
    berth_pipe_name name;
    SECURITY_ATTRIBUTES access;
    HANDLE pipe; /* for the next client */
    OVERLAPPED request;
    bool pending;
} state;

static atomic_bool stop_requested;
static HANDLE stop_event;

static berth_status add_pipe(const berth_os_listener *listener, DWORD flags) {
    state *self = (state *)listener->identity;
    HANDLE event = (HANDLE)listener->socket;
    HANDLE pipe =
        CreateNamedPipeA(self->name.text, PIPE_ACCESS_DUPLEX | FILE_FLAG_OVERLAPPED | flags,
                         PIPE_TYPE_MESSAGE | PIPE_REJECT_REMOTE_CLIENTS, PIPE_UNLIMITED_INSTANCES,
                         BUFFER_SIZE, BUFFER_SIZE, 0, &self->access);
    if (pipe == INVALID_HANDLE_VALUE)
        return berth_os_fail("listen");
    self->pipe = pipe;
    self->request = berth_pipe_request(event);
    self->pending = !ConnectNamedPipe(pipe, &self->request) && GetLastError() == ERROR_IO_PENDING;
    if (!self->pending)
        SetEvent(event); /* a client was quicker */
    return BERTH_OK;
}

/* A server has its file open for writing, which keeps us from opening it so. */
static berth_status clear_path(const wchar_t *path) {
    if (GetFileAttributesW(path) == INVALID_FILE_ATTRIBUTES)
        return BERTH_OK;
    HANDLE file = CreateFileW(path, GENERIC_READ, FILE_SHARE_READ, NULL, OPEN_EXISTING, 0, NULL);
    if (file == INVALID_HANDLE_VALUE && GetLastError() == ERROR_SHARING_VIOLATION)
        return BERTH_FAIL(BERTH_INVALID_ARGUMENT, "another program is listening there");
    bool stale = file != INVALID_HANDLE_VALUE && berth_pipe_name_read(file, &(berth_pipe_name){0});
    berth_os_handle_close((berth_handle)file);
    if (!stale)
        return BERTH_FAIL(BERTH_INVALID_ARGUMENT, "it exists, and is not a socket");
    return DeleteFileW(path) ? BERTH_OK : berth_os_fail("remove the old socket");
}

static berth_status announce(state *self, const wchar_t *path, DWORD rights_of_others) {
    SECURITY_ATTRIBUTES access;
    BERTH_TRY(clear_path(path));
    BERTH_TRY(berth_win32_access(rights_of_others, &access));
    self->file = CreateFileW(path, GENERIC_WRITE, FILE_SHARE_READ | FILE_SHARE_DELETE, &access,
                             CREATE_NEW, FILE_FLAG_DELETE_ON_CLOSE, NULL);
    bool written =
        self->file != INVALID_HANDLE_VALUE &&
        WriteFile(self->file, self->name.text, sizeof self->name.text - 1, &(DWORD){0}, NULL);
    berth_status status = written ? BERTH_OK : berth_os_fail("listen");
    LocalFree(access.lpSecurityDescriptor);
    return status;
}

static berth_status start(berth_os_listener *listener, bool for_everyone) {
    state *self = (state *)listener->identity;
    uint64_t digits[2];
    BERTH_TRY(berth_win32_random(digits, sizeof digits));
    (void)snprintf(self->name.text, sizeof self->name.text,
                   BERTH_PIPE_PREFIX "%016" PRIx64 "%016" PRIx64, digits[0], digits[1]);
    BERTH_TRY(berth_win32_access(for_everyone ? BERTH_PIPE_CLIENT_RIGHTS : 0, &self->access));
    BERTH_TRY(berth_win32_event_create((HANDLE *)&listener->socket));
    BERTH_TRY(add_pipe(listener, FILE_FLAG_FIRST_PIPE_INSTANCE));
    wchar_t *path = NULL;
    BERTH_TRY(berth_win32_long_path(listener->path, &path));
    berth_status status = announce(self, path, for_everyone ? FILE_GENERIC_READ : 0);
    free(path);
    return status;
}

berth_status berth_os_listener_open(const char *path, unsigned mode, berth_os_listener *listener) {
    enum { GROUP = 0070, OTHERS = 0007 };
    if (mode & GROUP && !(mode & OTHERS))
        return BERTH_FAIL(BERTH_UNSUPPORTED,
                          "on Windows, access is for the owner or for everyone, not for a group");
    *listener = (berth_os_listener){BERTH_NO_HANDLE, path, (uintptr_t)calloc(1, sizeof(state))};
    if (!listener->identity)
        return BERTH_NO_MEMORY();
    berth_status status = start(listener, mode & OTHERS);
    if (status != BERTH_OK)
        berth_os_listener_close(listener);
    return status;
}

berth_status berth_os_listener_accept(const berth_os_listener *listener, berth_handle *socket) {
    if (WaitForSingleObject((HANDLE)listener->socket, 0) != WAIT_OBJECT_0)
        return BERTH_FAIL(BERTH_TIMEOUT, "no client is waiting");
    HANDLE connected = ((state *)listener->identity)->pipe;
    /* The next one first: with no pipe left, the name would be free for anyone. */
    BERTH_TRY(add_pipe(listener, 0));
    *socket = (berth_handle)connected;
    return BERTH_OK;
}

void berth_os_listener_close(berth_os_listener *listener) {
    state *self = (state *)listener->identity;
    berth_os_handle_close((berth_handle)self->file);
    if (self->pending)
        (void)berth_pipe_withdraw(self->pipe, &self->request, (HANDLE)listener->socket,
                                  &(DWORD){0});
    berth_os_handle_close((berth_handle)self->pipe);
    berth_os_handle_close(listener->socket);
    LocalFree(self->access.lpSecurityDescriptor);
    free(self);
    *listener = (berth_os_listener){.socket = BERTH_NO_HANDLE};
}

/* Any later one is left to the system, which ends the process. */
static BOOL WINAPI on_stop(DWORD kind) {
    return (kind == CTRL_C_EVENT || kind == CTRL_BREAK_EVENT) &&
           !atomic_exchange(&stop_requested, true) && SetEvent(stop_event);
}

berth_status berth_os_stop_catch(berth_handle *stop) {
    BERTH_TRY(berth_win32_event_create(&stop_event));
    *stop = (berth_handle)stop_event;
    return SetConsoleCtrlHandler(on_stop, TRUE) ? BERTH_OK : berth_os_fail("catch Ctrl-C");
}

bool berth_os_stop_requested(void) {
    return atomic_load(&stop_requested);
}

berth_status berth_os_reload_catch(berth_handle *reload) {
    return berth_win32_event_create((HANDLE *)reload);
}

bool berth_os_reload_take(berth_handle reload) {
    (void)reload;
    return false;
}

void berth_os_wait_either(berth_handle one, berth_handle other, int timeout_ms) {
    WaitForMultipleObjects(2, (HANDLE[]){(HANDLE)one, (HANDLE)other}, FALSE,
                           timeout_ms < 0 ? INFINITE : (DWORD)timeout_ms);
}

/* Windows lets every process have millions. */
void berth_os_handle_limit_raise(void) {}

long berth_os_socket_peer(berth_handle socket) {
    ULONG process = 0;
    GetNamedPipeClientProcessId((HANDLE)socket, &process);
    return (long)process;
}

berth_status berth_os_random(void *bytes, size_t size) {
    return berth_win32_random(bytes, size);
}

size_t berth_os_resident_bytes(void) {
    PROCESS_MEMORY_COUNTERS counters = {0};
    K32GetProcessMemoryInfo(GetCurrentProcess(), &counters, sizeof counters);
    return counters.WorkingSetSize;
}

/* Win32 has no call that tells how full a pipe is, to the end that writes. */
bool berth_os_log_has_room(void) {
    return true;
}

/* A socket is one end of a named pipe of messages, open for overlapped use. */
#include "os/socket.h"

#include "os/wait.h"
#include "os/windows/owner.h"
#include "os/windows/pipe.h"

#include <stdlib.h>
#include <string.h>

/* A pipe has no queue of callers: they wait while the server takes the one before. */
enum { BUSY_NS = 2000 * 1000 * 1000 };

bool berth_pipe_name_read(HANDLE file, berth_pipe_name *name) {
    const size_t prefix = strlen(BERTH_PIPE_PREFIX);
    DWORD size = 0;
    *name = (berth_pipe_name){0};
    return GetFileType(file) == FILE_TYPE_DISK &&
           ReadFile(file, name->text, sizeof name->text, &size, NULL) &&
           size == sizeof name->text - 1 && strncmp(name->text, BERTH_PIPE_PREFIX, prefix) == 0 &&
           strspn(name->text + prefix, "0123456789abcdef") == BERTH_PIPE_DIGITS;
}

static berth_status report_no_listener(void) {
    return BERTH_FAIL(BERTH_DISCONNECTED, "no server is listening there");
}

static berth_status fail_to_connect(void) {
    DWORD code = GetLastError();
    return code == ERROR_FILE_NOT_FOUND || code == ERROR_PATH_NOT_FOUND ? report_no_listener()
                                                                        : berth_os_fail("connect");
}

static berth_status connect_through(HANDLE file, berth_handle *socket) {
    /* The server may learn who we are, but not act as us. */
    const DWORD flags = FILE_FLAG_OVERLAPPED | SECURITY_SQOS_PRESENT | SECURITY_IDENTIFICATION;
    berth_pipe_name name;
    if (!berth_pipe_name_read(file, &name))
        return report_no_listener();
    uint64_t deadline = berth_os_deadline(BUSY_NS);
    HANDLE pipe = NULL;
    while ((pipe = CreateFileA(name.text, BERTH_PIPE_CLIENT_RIGHTS, 0, NULL, OPEN_EXISTING, flags,
                               NULL)) == INVALID_HANDLE_VALUE) {
        if (GetLastError() != ERROR_PIPE_BUSY || berth_os_now_ns() >= deadline)
            return fail_to_connect();
        WaitNamedPipeA(name.text, berth_win32_milliseconds_until(deadline) + 1);
    }
    /* After a power cut the file is still there, and its pipe's name is free for anyone. */
    berth_status status =
        berth_win32_have_one_owner(file, pipe)
            ? BERTH_OK
            : BERTH_FAIL(BERTH_DISCONNECTED, "the pipe is not that of the user who made the file");
    if (status == BERTH_OK)
        *socket = (berth_handle)pipe;
    else
        CloseHandle(pipe);
    return status;
}

berth_status berth_os_socket_connect(const char *path, berth_handle *socket) {
    wchar_t *wide = NULL;
    BERTH_TRY(berth_win32_long_path(path, &wide));
    HANDLE file =
        CreateFileW(wide, GENERIC_READ, FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE,
                    NULL, OPEN_EXISTING, SECURITY_SQOS_PRESENT | SECURITY_ANONYMOUS, NULL);
    berth_status status =
        file == INVALID_HANDLE_VALUE ? fail_to_connect() : connect_through(file, socket);
    berth_os_handle_close((berth_handle)file);
    free(wide);
    return status;
}

DWORD berth_pipe_withdraw(HANDLE pipe, OVERLAPPED *request, HANDLE event, DWORD *moved) {
    if (!HasOverlappedIoCompleted(request)) {
        CancelIoEx(pipe, request);
        WaitForSingleObject(event, INFINITE);
    }
    return GetOverlappedResult(pipe, request, moved, FALSE) ? 0 : GetLastError();
}

DWORD berth_pipe_transfer(HANDLE pipe, bool write, void *bytes, size_t size, uint64_t deadline_ns,
                          DWORD *moved) {
    HANDLE event = NULL;
    if (berth_win32_event_create(&event) != BERTH_OK)
        return ERROR_NOT_ENOUGH_MEMORY;
    OVERLAPPED request = berth_pipe_request(event);
    BOOL done = write ? WriteFile(pipe, bytes, (DWORD)size, NULL, &request)
                      : ReadFile(pipe, bytes, (DWORD)size, NULL, &request);
    DWORD error = done ? 0 : GetLastError();
    DWORD timeout = 0;
    while (error == ERROR_IO_PENDING && (timeout = berth_win32_milliseconds_until(deadline_ns)) &&
           WaitForSingleObject(event, timeout) == WAIT_TIMEOUT) {
    }
    if (error == 0 || error == ERROR_IO_PENDING)
        error = berth_pipe_withdraw(pipe, &request, event, moved);
    CloseHandle(event);
    return error;
}

static berth_status fail_on_pipe(DWORD error, const char *action) {
    if (error == ERROR_BROKEN_PIPE || error == ERROR_NO_DATA || error == ERROR_PIPE_NOT_CONNECTED)
        return BERTH_FAIL(BERTH_DISCONNECTED, "the peer has gone");
    SetLastError(error);
    return berth_os_fail(action);
}

berth_status berth_os_socket_send(berth_handle socket, const void *bytes, size_t size) {
    DWORD error = berth_pipe_transfer((HANDLE)socket, true, (void *)bytes, size, 0, &(DWORD){0});
    if (error == ERROR_OPERATION_ABORTED)
        return BERTH_FAIL(BERTH_SYSTEM_ERROR, "the pipe's buffer has no room for %zu bytes", size);
    return error ? fail_on_pipe(error, "send to the peer") : BERTH_OK;
}

static berth_status read_message(HANDLE pipe, void *bytes, size_t size, uint64_t deadline_ns) {
    DWORD received = 0;
    DWORD error = SetNamedPipeHandleState(pipe, &(DWORD){PIPE_READMODE_MESSAGE}, NULL, NULL)
                      ? berth_pipe_transfer(pipe, false, bytes, size, deadline_ns, &received)
                      : GetLastError();
    if (error == ERROR_OPERATION_ABORTED)
        return BERTH_FAIL(BERTH_TIMEOUT, "timed out waiting for the peer's first message");
    if (error == ERROR_MORE_DATA)
        return BERTH_FAIL(BERTH_INVALID_ARGUMENT, "the peer sent more than %zu bytes", size);
    if (error)
        return fail_on_pipe(error, "receive from the peer");
    if (received != size)
        return BERTH_FAIL(BERTH_INVALID_ARGUMENT, "the peer sent %zu bytes, not %zu",
                          (size_t)received, size);
    return BERTH_OK;
}

berth_status berth_os_socket_receive(berth_handle socket, void *bytes, size_t size,
                                     berth_handle *handles, size_t handle_count,
                                     uint64_t deadline_ns) {
    HANDLE pipe = (HANDLE)socket;
    if (handle_count == 0)
        return read_message(pipe, bytes, size, deadline_ns);
    berth_handle_token token;
    char *whole = malloc(size + sizeof token);
    if (!whole)
        return BERTH_NO_MEMORY();
    berth_status status = read_message(pipe, whole, size + sizeof token, deadline_ns);
    if (status == BERTH_OK) {
        memcpy(bytes, whole, size);
        memcpy(&token, whole + size, sizeof token);
        status = berth_handle_transfer_fetch(pipe, &token, handles, handle_count);
    }
    free(whole);
    return status;
}

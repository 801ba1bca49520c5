/* A pipe cannot be waited on, but a read from it can. So a link keeps one pending, and its event is
 * the handle to poll. */
#include "os/windows/pipe.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

struct berth_os_link_state {
    berth_handle_transfer *transfer;
    OVERLAPPED request;
    bool reading, ended;
    char discarded[256];
};

/* Win32 has no call that tells whether a handle is open for overlapped use. */
LONG WINAPI NtQueryInformationFile(HANDLE file, void *outcome, void *facts, ULONG size, int kind);

static bool is_fit(HANDLE pipe) {
    enum { MODE_INFORMATION = 16, SYNCHRONOUS_MODES = 0x30 };
    ULONG mode = 0;
    DWORD flags = 0;
    return GetFileType(pipe) == FILE_TYPE_PIPE &&
           GetNamedPipeInfo(pipe, &flags, NULL, NULL, NULL) && flags & PIPE_TYPE_MESSAGE &&
           NtQueryInformationFile(pipe, (uintptr_t[2]){0}, &mode, sizeof mode, MODE_INFORMATION) ==
               0 &&
           !(mode & SYNCHRONOUS_MODES);
}

static berth_status fill(berth_os_link *link, berth_handle socket) {
    BERTH_TRY(berth_os_handle_duplicate(socket, &link->socket));
    if (!is_fit((HANDLE)link->socket))
        return BERTH_FAIL(BERTH_INVALID_ARGUMENT,
                          "handle %" PRIdPTR
                          " is not a named pipe with PIPE_TYPE_MESSAGE and FILE_FLAG_OVERLAPPED",
                          socket);
    BERTH_TRY(berth_win32_event_create((HANDLE *)&link->poll));
    link->state = calloc(1, sizeof *link->state);
    return link->state ? BERTH_OK : BERTH_NO_MEMORY();
}

berth_status berth_os_link_open(berth_handle socket, berth_os_link *link) {
    *link = (berth_os_link){BERTH_NO_HANDLE, BERTH_NO_HANDLE, NULL};
    berth_status status = fill(link, socket);
    if (status != BERTH_OK)
        berth_os_link_close(link);
    return status;
}

void berth_os_link_close(const berth_os_link *link) {
    struct berth_os_link_state *state = link->state;
    if (state && state->reading)
        (void)berth_pipe_withdraw((HANDLE)link->socket, &state->request, (HANDLE)link->poll,
                                  &(DWORD){0});
    if (state)
        berth_handle_transfer_close(state->transfer);
    free(state);
    berth_os_handle_close(link->poll);
    berth_os_handle_close(link->socket);
}

berth_status berth_os_link_send(const berth_os_link *link, const void *bytes, size_t size,
                                const berth_handle *handles, size_t handle_count) {
    berth_handle_token token;
    BERTH_TRY(berth_handle_transfer_create(handles, handle_count, &token, &link->state->transfer));
    char *whole = malloc(size + sizeof token);
    if (!whole)
        return BERTH_NO_MEMORY();
    memcpy(whole, bytes, size);
    memcpy(whole + size, &token, sizeof token);
    berth_status status = berth_os_socket_send(link->socket, whole, size + sizeof token);
    free(whole);
    return status;
}

/* Only a server can end a pipe, and that would destroy what the client has yet to read. */
void berth_os_link_hang_up(const berth_os_link *link) {
    /* With no message for a failure: the caller may be in the middle of reporting its own. */
    (void)berth_pipe_transfer((HANDLE)link->socket, true, "", 1, 0, &(DWORD){0});
}

bool berth_os_link_drain(const berth_os_link *link) {
    struct berth_os_link_state *state = link->state;
    HANDLE event = (HANDLE)link->poll;
    /* By the event, not the request: the system sets that last, and must be done with both. */
    if (state->reading && WaitForSingleObject(event, 0) == WAIT_TIMEOUT)
        return true;
    /* Twice, since the first read may find the last doorbell, and only the second the end. */
    for (int turn = 0; turn < 2 && !state->ended; turn++) {
        state->request = berth_pipe_request(event);
        DWORD error = ReadFile((HANDLE)link->socket, state->discarded, sizeof state->discarded,
                               NULL, &state->request)
                          ? 0
                          : GetLastError();
        if ((state->reading = error == ERROR_IO_PENDING))
            return true;
        state->ended = error != 0 && error != ERROR_MORE_DATA;
    }
    /* With no read pending, only the next call can find out more. */
    SetEvent(event);
    return !state->ended;
}

/* Handles on their way to another process.
 *
 * If the sender put them into the receiver, the receiver would have to believe numbers that might
 * as well name its own secrets. So the receiver fetches them, from the process that the system says
 * is at the other end. It takes only those that the sender lists in a page of its own, beside a
 * secret that the message repeats. That rules out a process id or a handle that has been reused. */
#include "os/windows/pipe.h"

#include <stdlib.h>
#include <string.h>

typedef struct contents {
    uint64_t secret[2];
    uint64_t count;
    berth_handle handles[BERTH_OS_MAX_HANDLES];
} contents;

struct berth_handle_transfer {
    berth_handle file;
    void *page;
    contents listed;
};

static berth_status pack(berth_handle_transfer *self, const berth_handle *handles, size_t count) {
    contents *listed = &self->listed;
    BERTH_TRY(berth_win32_random(listed->secret, sizeof listed->secret));
    for (; listed->count < count; listed->count++)
        BERTH_TRY(
            berth_os_handle_duplicate(handles[listed->count], &listed->handles[listed->count]));
    BERTH_TRY(berth_os_file_create("berth-handles", sizeof *listed, &self->file));
    BERTH_TRY(berth_os_file_map(self->file, sizeof *listed, true, &self->page));
    memcpy(self->page, listed, sizeof *listed);
    return BERTH_OK;
}

berth_status berth_handle_transfer_create(const berth_handle *handles, size_t count,
                                          berth_handle_token *token,
                                          berth_handle_transfer **transfer) {
    berth_handle_transfer *self = calloc(1, sizeof *self);
    if (!self)
        return BERTH_NO_MEMORY();
    berth_status status = pack(self, handles, count);
    if (status != BERTH_OK) {
        berth_handle_transfer_close(self);
        return status;
    }
    token->list = (uint64_t)self->file;
    memcpy(token->secret, self->listed.secret, sizeof token->secret);
    *transfer = self;
    return BERTH_OK;
}

void berth_handle_transfer_close(berth_handle_transfer *transfer) {
    if (!transfer)
        return;
    /* First, so that a receiver who is half-way through notices. */
    if (transfer->page)
        memset(transfer->page, 0, sizeof transfer->listed);
    berth_os_pages_unmap(transfer->page, sizeof transfer->listed);
    berth_os_handle_close(transfer->file);
    for (size_t i = 0; i < transfer->listed.count; i++)
        berth_os_handle_close(transfer->listed.handles[i]);
    free(transfer);
}

static berth_status report_gone(void) {
    return BERTH_FAIL(BERTH_DISCONNECTED, "the peer has gone, or is not the process that opened "
                                          "its end of the pipe");
}

static berth_status open_peer(HANDLE pipe, HANDLE *peer) {
    DWORD flags = 0;
    ULONG id = 0;
    if (!GetNamedPipeInfo(pipe, &flags, NULL, NULL, NULL) ||
        !(flags & PIPE_SERVER_END ? GetNamedPipeClientProcessId(pipe, &id)
                                  : GetNamedPipeServerProcessId(pipe, &id)))
        return report_gone();
    if ((*peer = OpenProcess(PROCESS_DUP_HANDLE, FALSE, id)))
        return BERTH_OK;
    return GetLastError() == ERROR_INVALID_PARAMETER
               ? report_gone()
               : berth_os_fail("fetch handles from another user's or an elevated process");
}

/* With the peer's own rights and no more. BERTH_NO_HANDLE if it has none of that number. */
static berth_handle fetch(HANDLE peer, berth_handle theirs) {
    HANDLE ours = NULL;
    bool fetched = theirs > 0 && theirs <= INT32_MAX &&
                   DuplicateHandle(peer, (HANDLE)theirs, GetCurrentProcess(), &ours, 0, FALSE,
                                   DUPLICATE_SAME_ACCESS);
    return fetched ? (berth_handle)ours : BERTH_NO_HANDLE;
}

static bool read_contents(berth_handle file, const berth_handle_token *token, contents *listed) {
    berth_os_file_info info;
    return (token->secret[0] | token->secret[1]) != 0 &&
           berth_os_file_inspect(file, &info) == BERTH_OK && info.sealed &&
           berth_os_file_read(file, 0, listed, sizeof *listed) &&
           memcmp(listed->secret, token->secret, sizeof token->secret) == 0;
}

static berth_status unpack(HANDLE peer, berth_handle file, const berth_handle_token *token,
                           berth_handle *handles, size_t count) {
    contents listed;
    if (!read_contents(file, token, &listed))
        return report_gone();
    if (listed.count != count)
        return BERTH_FAIL(BERTH_INVALID_ARGUMENT, "the peer sent %zu handles, not %zu",
                          (size_t)listed.count, count);
    bool whole = true;
    for (size_t i = 0; i < count; i++)
        whole &= (handles[i] = fetch(peer, listed.handles[i])) != BERTH_NO_HANDLE;
    if (whole && read_contents(file, token, &listed))
        return BERTH_OK;
    for (size_t i = 0; i < count; i++)
        berth_os_handle_close(handles[i]);
    return report_gone();
}

berth_status berth_handle_transfer_fetch(HANDLE pipe, const berth_handle_token *token,
                                         berth_handle *handles, size_t count) {
    HANDLE peer = NULL;
    BERTH_TRY(open_peer(pipe, &peer));
    berth_handle file = fetch(peer, (berth_handle)token->list);
    berth_status status = unpack(peer, file, token, handles, count);
    berth_os_handle_close(file);
    CloseHandle(peer);
    return status;
}

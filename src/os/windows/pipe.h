/* Between the files that make a socket of a named pipe. */
#ifndef BERTH_OS_WINDOWS_PIPE_H
#define BERTH_OS_WINDOWS_PIPE_H

#include "os/socket.h"
#include "os/windows/win32.h"

/* Any user may take any pipe's name. So a server's pipe has a random one, which it writes to a file
 * at its path: as with a Unix socket, only those who may write in that folder can listen there. */
#define BERTH_PIPE_PREFIX "\\\\.\\pipe\\berth-"
enum { BERTH_PIPE_DIGITS = 32 };
typedef struct berth_pipe_name {
    char text[sizeof BERTH_PIPE_PREFIX + BERTH_PIPE_DIGITS];
} berth_pipe_name;

/* False if the file holds anything else. */
bool berth_pipe_name_read(HANDLE file, berth_pipe_name *name);

/* All that a client needs. GENERIC_WRITE would also let it serve others in the server's name. */
#define BERTH_PIPE_CLIENT_RIGHTS (FILE_GENERIC_READ | FILE_WRITE_DATA | FILE_WRITE_ATTRIBUTES)

/* With its low bit set, an event keeps the request away from a completion port of the host's. */
static inline OVERLAPPED berth_pipe_request(HANDLE event) {
    return (OVERLAPPED){.hEvent = (HANDLE)((uintptr_t)event | 1)};
}

/* Withdraws a request that may still be pending. Returns its error, or 0. */
DWORD berth_pipe_withdraw(HANDLE pipe, OVERLAPPED *request, HANDLE event, DWORD *moved);

/* Reads or writes one message. Returns its error, which is ERROR_OPERATION_ABORTED at the deadline.
 */
DWORD berth_pipe_transfer(HANDLE pipe, bool write, void *bytes, size_t size, uint64_t deadline_ns,
                          DWORD *moved);

/* What follows a message's bytes in place of its handles. */
typedef struct berth_handle_token {
    uint64_t list; /* the page that lists them: a handle in the sender's process */
    uint64_t secret[2];
} berth_handle_token;

/* Holds duplicates of the handles until it is closed. */
typedef struct berth_handle_transfer berth_handle_transfer;
berth_status berth_handle_transfer_create(const berth_handle *handles, size_t count,
                                          berth_handle_token *token,
                                          berth_handle_transfer **transfer);
/* Accepts NULL. */
void berth_handle_transfer_close(berth_handle_transfer *transfer);
/* From the process at the pipe's other end. A failure leaves no handle open. */
berth_status berth_handle_transfer_fetch(HANDLE pipe, const berth_handle_token *token,
                                         berth_handle *handles, size_t count);

#endif

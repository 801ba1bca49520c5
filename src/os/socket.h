/* A connected local socket. No call here blocks past its deadline or raises a signal. */
#ifndef BERTH_OS_SOCKET_H
#define BERTH_OS_SOCKET_H

#include "os/file.h"

enum { BERTH_OS_MAX_HANDLES = 4 };

/* One that keeps messages apart. BERTH_DISCONNECTED where nobody listens at the path. */
berth_status berth_os_socket_connect(const char *path, berth_handle *socket);
berth_status berth_os_socket_send(berth_handle socket, const void *bytes, size_t size);
/* One message of exactly that many bytes and handles. Any other leaves no handle open. */
berth_status berth_os_socket_receive(berth_handle socket, void *bytes, size_t size,
                                     berth_handle *handles, size_t handle_count,
                                     uint64_t deadline_ns);

/* A lasting hold on somebody's socket, for sending handles and watching the peer. */
typedef struct berth_os_link {
    berth_handle socket;
    berth_handle poll; /* after a drain, turns readable when more arrives or the peer goes */
    struct berth_os_link_state *state;
} berth_os_link;

/* Duplicates the socket. Refuses what is not a local one. */
berth_status berth_os_link_open(berth_handle socket, berth_os_link *link);
void berth_os_link_close(const berth_os_link *link);
/* At most once. On Windows the peer can receive the handles only while the link is open. */
berth_status berth_os_link_send(const berth_os_link *link, const void *bytes, size_t size,
                                const berth_handle *handles, size_t handle_count);
/* Throws away some of what has arrived, and tells whether the peer is still there. */
bool berth_os_link_drain(const berth_os_link *link);
/* Wakes a peer that polls, even while handles to the socket remain. */
void berth_os_link_hang_up(const berth_os_link *link);

#endif

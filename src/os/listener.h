/* What a server of our own needs. No library of ours holds these. */
#ifndef BERTH_OS_LISTENER_H
#define BERTH_OS_LISTENER_H

#include "os/file.h"

typedef struct berth_os_listener {
    berth_handle socket; /* for berth_os_wait_either */
    const char *path;
    uintptr_t identity; /* the system's own: what tells our socket from another at that path */
} berth_os_listener;

/* A socket for berth_os_socket_connect, whose file has that mode from the start. It replaces a
 * socket that nobody listens on, and nothing else. */
berth_status berth_os_listener_open(const char *path, unsigned mode, berth_os_listener *listener);
/* Does not block: BERTH_TIMEOUT where no client is waiting. */
berth_status berth_os_listener_accept(const berth_os_listener *listener, berth_handle *socket);
/* Removes the file, if it is still ours. */
void berth_os_listener_close(berth_os_listener *listener);

/* Catches the first SIGTERM or SIGINT, after which the handle stays readable. */
berth_status berth_os_stop_catch(berth_handle *stop);
bool berth_os_stop_requested(void);
/* Catches every SIGHUP, after which the handle is readable. Windows has no such signal. */
berth_status berth_os_reload_catch(berth_handle *reload);
/* Whether one has come since the last call. */
bool berth_os_reload_take(berth_handle reload);
/* Sleeps until either is readable, or for a timeout that is not negative. May return early. */
void berth_os_wait_either(berth_handle one, berth_handle other, int timeout_ms);

/* As many handles as the system lets this process have. */
void berth_os_handle_limit_raise(void);
/* The process at the other end of an accepted socket, or 0. */
long berth_os_socket_peer(berth_handle socket);
berth_status berth_os_random(void *bytes, size_t size);
/* Of this process, or 0. */
size_t berth_os_resident_bytes(void);
/* False if a short line to standard error would wait for its reader. */
bool berth_os_log_has_room(void);

#endif

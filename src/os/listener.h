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
/* Does not block. */
berth_status berth_os_listener_accept(const berth_os_listener *listener, berth_handle *socket);
/* Removes the file, if it is still ours. */
void berth_os_listener_close(berth_os_listener *listener);

/* Catches the first SIGTERM or SIGINT, after which the handle stays readable. */
berth_status berth_os_stop_catch(berth_handle *stop);
bool berth_os_stop_requested(void);
/* Sleeps until either is readable, or for a timeout that is not negative. May return early. */
void berth_os_wait_either(berth_handle one, berth_handle other, int timeout_ms);

/* As many handles as the system lets this process have. */
void berth_os_handle_limit_raise(void);

#endif

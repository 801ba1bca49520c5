#include "os/listener.h"

#include "os/linux/address.h"
#include "os/socket.h"

#include <poll.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/random.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

static atomic_bool stop_requested;
static int stop_event = -1, reload_event = -1;

static berth_status clear_path(const char *path) {
    struct stat file;
    if (lstat(path, &file) != 0)
        return BERTH_OK;
    if (!S_ISSOCK(file.st_mode))
        return BERTH_FAIL(BERTH_INVALID_ARGUMENT, "it exists, and is not a socket");
    berth_handle probe = BERTH_NO_HANDLE;
    berth_status status = berth_os_socket_connect(path, &probe);
    berth_os_handle_close(probe);
    if (status != BERTH_DISCONNECTED)
        return BERTH_FAIL(BERTH_INVALID_ARGUMENT, "another program is listening there");
    return unlink(path) == 0 ? BERTH_OK : berth_os_fail("remove the old socket");
}

static berth_status bind_with_mode(int fd, const struct sockaddr_un *address, unsigned mode,
                                   berth_os_listener *listener) {
    BERTH_TRY(clear_path(listener->path));
    mode_t before = umask(~mode & ACCESSPERMS);
    int bound = bind(fd, (const struct sockaddr *)address, sizeof *address);
    umask(before);
    struct stat file;
    if (bound != 0 || listen(fd, SOMAXCONN) != 0 || lstat(listener->path, &file) != 0)
        return berth_os_fail("listen");
    listener->identity = file.st_ino;
    return BERTH_OK;
}

berth_status berth_os_listener_open(const char *path, unsigned mode, berth_os_listener *listener) {
    *listener = (berth_os_listener){.socket = BERTH_NO_HANDLE, .path = path};
    struct sockaddr_un address;
    int fd = -1;
    BERTH_TRY(berth_os_address(path, &address, &fd));
    berth_status status = bind_with_mode(fd, &address, mode, listener);
    if (status == BERTH_OK)
        listener->socket = fd;
    else
        close(fd);
    return status;
}

berth_status berth_os_listener_accept(const berth_os_listener *listener, berth_handle *socket) {
    *socket = accept4((int)listener->socket, NULL, NULL, SOCK_CLOEXEC);
    if (*socket < 0 && (errno == EAGAIN || errno == ECONNABORTED))
        return BERTH_FAIL(BERTH_TIMEOUT, "no client is waiting");
    return *socket < 0 ? berth_os_fail("accept a client") : BERTH_OK;
}

void berth_os_listener_close(berth_os_listener *listener) {
    struct stat file;
    if (lstat(listener->path, &file) == 0 && file.st_ino == listener->identity)
        unlink(listener->path);
    berth_os_handle_close(listener->socket);
    listener->socket = BERTH_NO_HANDLE;
}

static void on_stop(int number) {
    (void)number;
    int code = errno;
    atomic_store(&stop_requested, true);
    eventfd_write(stop_event, 1); /* NOLINT(bugprone-signal-handler,cert-sig30-c): a write */
    errno = code;
}

berth_status berth_os_stop_catch(berth_handle *stop) {
    *stop = stop_event = eventfd(0, EFD_CLOEXEC);
    if (stop_event < 0)
        return berth_os_fail("make an event");
    struct sigaction action = {.sa_handler = on_stop, .sa_flags = SA_RESETHAND | SA_RESTART};
    sigaction(SIGTERM, &action, NULL);
    sigaction(SIGINT, &action, NULL);
    /* Whoever reads our messages may go, and the clients still need us. */
    sigaction(SIGPIPE, &(struct sigaction){.sa_handler = SIG_IGN}, NULL);
    return BERTH_OK;
}

bool berth_os_stop_requested(void) {
    return atomic_load(&stop_requested);
}

static void on_reload(int number) {
    (void)number;
    int code = errno;
    eventfd_write(reload_event, 1); /* NOLINT(bugprone-signal-handler,cert-sig30-c): a write */
    errno = code;
}

berth_status berth_os_reload_catch(berth_handle *reload) {
    *reload = reload_event = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (reload_event < 0)
        return berth_os_fail("make an event");
    sigaction(SIGHUP, &(struct sigaction){.sa_handler = on_reload, .sa_flags = SA_RESTART}, NULL);
    return BERTH_OK;
}

bool berth_os_reload_take(berth_handle reload) {
    return eventfd_read((int)reload, &(eventfd_t){0}) == 0;
}

void berth_os_wait_either(berth_handle one, berth_handle other, int timeout_ms) {
    poll((struct pollfd[]){{(int)one, POLLIN, 0}, {(int)other, POLLIN, 0}}, 2, timeout_ms);
}

void berth_os_handle_limit_raise(void) {
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){limit.rlim_max, limit.rlim_max});
}

long berth_os_socket_peer(berth_handle socket) {
    struct ucred peer = {0};
    getsockopt((int)socket, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer});
    return peer.pid;
}

berth_status berth_os_random(void *bytes, size_t size) {
    return getrandom(bytes, size, 0) == (ssize_t)size ? BERTH_OK
                                                      : berth_os_fail("get random bytes");
}

size_t berth_os_resident_bytes(void) {
    char line[128] = "";
    FILE *file = fopen("/proc/self/statm", "re");
    const char *second = file && fgets(line, sizeof line, file) ? strchr(line, ' ') : NULL;
    if (file)
        (void)fclose(file);
    return second ? strtoull(second, NULL, 10) * berth_os_page_size() : 0;
}

bool berth_os_log_has_room(void) {
    return poll(&(struct pollfd){STDERR_FILENO, POLLOUT, 0}, 1, 0) > 0;
}

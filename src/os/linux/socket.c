#include "os/socket.h"

#include "os/linux/address.h"
#include "os/linux/poll.h"

#include <inttypes.h>
#include <sys/socket.h>
#include <unistd.h>

/* Also has room for what the socket's owner may have asked for, such as credentials. */
typedef union control {
    struct cmsghdr alignment;
    char bytes[512];
} control;

berth_status berth_os_socket_connect(const char *path, berth_handle *socket) {
    struct sockaddr_un address;
    int fd = -1;
    BERTH_TRY(berth_os_address(path, &address, &fd));
    if (connect(fd, (const struct sockaddr *)&address, sizeof address) == 0) {
        *socket = fd;
        return BERTH_OK;
    }
    berth_status status = errno == ENOENT || errno == ECONNREFUSED
                              ? BERTH_FAIL(BERTH_DISCONNECTED, "no server is listening there")
                              : berth_os_fail("connect");
    close(fd);
    return status;
}

berth_status berth_os_link_open(berth_handle socket, berth_os_link *link) {
    berth_handle duplicate = BERTH_NO_HANDLE;
    BERTH_TRY(berth_os_handle_duplicate(socket, &duplicate));
    struct sockaddr peer = {0};
    if (getpeername((int)duplicate, &peer, &(socklen_t){sizeof peer}) == 0 &&
        peer.sa_family == AF_UNIX) {
        *link = (berth_os_link){duplicate, duplicate, NULL};
        return BERTH_OK;
    }
    berth_os_handle_close(duplicate);
    return BERTH_FAIL(BERTH_INVALID_ARGUMENT, "handle %" PRIdPTR " is not a connected Unix socket",
                      socket);
}

void berth_os_link_close(const berth_os_link *link) {
    berth_os_handle_close(link->socket);
}

void berth_os_link_hang_up(const berth_os_link *link) {
    shutdown((int)link->socket, SHUT_RDWR);
}

static berth_status fail_on_socket(const char *action) {
    if (errno == EPIPE || errno == ECONNRESET)
        return BERTH_FAIL(BERTH_DISCONNECTED, "the peer has gone");
    return berth_os_fail(action);
}

berth_status berth_os_link_send(const berth_os_link *link, const void *bytes, size_t size,
                                const berth_handle *handles, size_t handle_count) {
    control room = {0};
    struct msghdr message = {.msg_iov = &(struct iovec){(void *)bytes, size}, .msg_iovlen = 1};
    if (handle_count > 0) {
        int fds[BERTH_OS_MAX_HANDLES];
        for (size_t i = 0; i < handle_count; i++)
            fds[i] = (int)handles[i];
        size_t length = handle_count * sizeof *fds;
        room.alignment.cmsg_level = SOL_SOCKET;
        room.alignment.cmsg_type = SCM_RIGHTS;
        room.alignment.cmsg_len = CMSG_LEN(length);
        memcpy(room.bytes + CMSG_LEN(0), fds, length);
        message.msg_control = room.bytes;
        message.msg_controllen = CMSG_SPACE(length);
    }
    if (sendmsg((int)link->socket, &message, MSG_DONTWAIT | MSG_NOSIGNAL) < 0)
        return fail_on_socket("send to the peer");
    return BERTH_OK;
}

berth_status berth_os_socket_send(berth_handle socket, const void *bytes, size_t size) {
    return berth_os_link_send(&(berth_os_link){.socket = socket}, bytes, size, NULL, 0);
}

/* Keeps up to `capacity` of the fds that came and closes the rest. Returns how many came. */
static size_t take_handles(struct msghdr *message, berth_handle *handles, size_t capacity) {
    size_t count = 0;
    for (struct cmsghdr *part = CMSG_FIRSTHDR(message); part; part = CMSG_NXTHDR(message, part)) {
        if (part->cmsg_level != SOL_SOCKET || part->cmsg_type != SCM_RIGHTS)
            continue;
        for (size_t at = 0; CMSG_LEN(at + sizeof(int)) <= part->cmsg_len; at += sizeof(int)) {
            int fd = -1;
            memcpy(&fd, CMSG_DATA(part) + at, sizeof fd);
            if (count < capacity)
                handles[count] = fd;
            else
                close(fd);
            count++;
        }
    }
    return count;
}

berth_status berth_os_socket_receive(berth_handle socket, void *bytes, size_t size,
                                     berth_handle *handles, size_t handle_count,
                                     uint64_t deadline_ns) {
    if (!berth_os_wait_readable((int)socket, deadline_ns))
        return BERTH_FAIL(BERTH_TIMEOUT, "timed out waiting for the peer's first message");
    control room;
    struct msghdr message = {
        .msg_iov = &(struct iovec){bytes, size},
        .msg_iovlen = 1,
        .msg_control = room.bytes,
        .msg_controllen = sizeof room.bytes,
    };
    ssize_t received = recvmsg((int)socket, &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
    if (received < 0)
        return fail_on_socket("receive from the peer");
    size_t count = take_handles(&message, handles, handle_count);
    if ((size_t)received == size && count == handle_count)
        return BERTH_OK;
    for (size_t i = 0; i < count && i < handle_count; i++)
        close((int)handles[i]);
    if (received == 0)
        return BERTH_FAIL(BERTH_DISCONNECTED, "the peer has gone");
    if ((message.msg_flags & MSG_CTRUNC) && count < handle_count)
        return BERTH_FAIL(BERTH_SYSTEM_ERROR,
                          "cannot take the peer's handles: " BERTH_OS_NO_DESCRIPTORS);
    return BERTH_FAIL(BERTH_INVALID_ARGUMENT,
                      "the peer sent %zd bytes and %zu handles, not %zu and %zu", received, count,
                      size, handle_count);
}

bool berth_os_link_drain(const berth_os_link *link) {
    /* Once only, or a peer that floods us would keep us here. With no room given for handles,
     * the kernel closes any that came. */
    char bytes[256];
    (void)recv((int)link->socket, bytes, sizeof bytes, MSG_DONTWAIT);
    struct pollfd state = {.fd = (int)link->socket, .events = POLLRDHUP};
    return poll(&state, 1, 0) <= 0;
}

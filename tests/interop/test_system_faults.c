/* Each call into the system fails in turn. The linker routes the library's calls through here. */
#include "interop/support.h"

#include <errno.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/socket.h>

/* Only the test's own thread is counted. 0 lets every call through. */
static _Thread_local int calls_until_fault;
static _Thread_local bool faulted;

static bool is_faulty(void) {
    if (calls_until_fault == 0 || --calls_until_fault > 0)
        return false;
    errno = ENOMEM;
    return faulted = true;
}

#define WRAP(result, name, failure, parameters, arguments)        \
    result __real_##name parameters;                              \
    result __wrap_##name parameters;                              \
    result __wrap_##name parameters {                             \
        return is_faulty() ? (failure) : __real_##name arguments; \
    }

typedef void *thread_body(void *argument);

// clang-format off
WRAP(void *, malloc, NULL, (size_t size), (size))
WRAP(void *, aligned_alloc, NULL, (size_t alignment, size_t size), (alignment, size))
WRAP(void *, realloc, NULL, (void *block, size_t size), (block, size))
WRAP(void *, mmap, MAP_FAILED, (void *at, size_t size, int access, int flags, int fd, off_t offset),
     (at, size, access, flags, fd, offset))
WRAP(int, memfd_create, -1, (const char *name, unsigned flags), (name, flags))
WRAP(int, ftruncate, -1, (int fd, off_t size), (fd, size))
WRAP(int, fcntl, -1, (int fd, int command, long argument), (fd, command, argument))
WRAP(ssize_t, sendmsg, -1, (int fd, const struct msghdr *message, int flags), (fd, message, flags))
WRAP(int, pthread_create, EAGAIN,
     (pthread_t *thread, const pthread_attr_t *how, thread_body *body, void *argument),
     (thread, how, body, argument))
// clang-format on

typedef struct objects {
    berth_channel *producer, *consumer;
    berth_memory *memory;
    berth_image *image;
    berth_stream *stream;
} objects;

static berth_status use_everything(objects *made, const int sockets[2], int file) {
    berth_device *device = NULL;
    berth_channel_desc channel = {sizeof channel, 2, 100, 8};
    berth_image_desc image = {
        .struct_size = sizeof image, .format = BERTH_FORMAT_R8, .width = 2, .height = 2};
    berth_status status = berth_device_find("cpu-stream", &device);
    status = status ?: berth_channel_offer(sockets[0], &channel, &made->producer);
    status = status ?: berth_channel_accept(sockets[1], SIZE_MAX, 0, &made->consumer);
    status = status ?: import_fd(device, BERTH_MEMORY_OPAQUE_FD, file, 0, 0, &made->memory);
    status = status ?: berth_image_map(made->memory, &image, &made->image);
    status = status ?: berth_stream_create(device, &made->stream);
    berth_semaphore_point point = {berth_channel_ready(made->consumer), 1};
    status = status ?: berth_stream_wait(made->stream, &point, 1, BERTH_FOREVER);
    return status ?: berth_stream_copy(made->stream, made->memory, 0, made->memory, 8, 8);
}

TEST(a_refusal_anywhere_is_reported_and_leaks_nothing) {
    int errors = 0;
    faulted = true;
    for (int call = 1; faulted; call++) {
        int sockets[2];
        require(socketpair(AF_UNIX, SOCK_STREAM, 0, sockets) == 0);
        int file = make_file(100);
        objects made = {0};
        faulted = false;
        calls_until_fault = call;
        berth_status status = use_everything(&made, sockets, file);
        calls_until_fault = 0;
        assert_true(faulted || status == BERTH_OK);
        errors += status != BERTH_OK;
        berth_stream_release(made.stream);
        berth_image_release(made.image);
        berth_memory_release(made.memory);
        berth_channel_release(made.consumer);
        berth_channel_release(made.producer);
        assert_int_equal(close(sockets[0]) | close(sockets[1]) | close(file), 0);
    }
    assert_true(errors >= 40); /* or the wrappers were bypassed */
}

int main(void) {
    const struct CMUnitTest faults[] = {
        leak_checked(a_refusal_anywhere_is_reported_and_leaks_nothing)};
    return cmocka_run_group_tests(faults, NULL, NULL);
}

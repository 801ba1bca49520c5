/* What the tests of the GPU devices share. */
#ifndef BERTH_TESTS_GPU_SUPPORT_H
#define BERTH_TESTS_GPU_SUPPORT_H

#include "backends/handle_types.h"
#include "gpu/standin/control.h"
#include "interop/support.h"

#define ON_WINDOWS (BERTH_MEMORY_OPAQUE_NATIVE == BERTH_MEMORY_OPAQUE_WIN32)

static inline berth_device *device_named(const char *name) {
    berth_device *device = NULL;
    assert_ok(berth_device_find(name, &device));
    return device;
}

static inline bool is_hip(const berth_device *device) {
    return strncmp(berth_device_name(device), "hip", 3) == 0;
}

/* The stand-in for that device's driver, which must be on the library path. */
static inline standin_control *standin_of(const berth_device *device) {
    static const char *const cuda[] = {BERTH_CUDA_LIBRARIES};
    static const char *const hip[] = {BERTH_HIP_LIBRARIES};
    return library_symbol(is_hip(device) ? *hip : *cuda, "standin");
}

/* What the stand-in takes for a graphics API's object, and its bytes as that API sees them. */
typedef struct foreign {
    int fd;
    void *bytes;
    size_t size;
} foreign;

static inline foreign make_foreign(const char *name, size_t size) {
    int fd = make_named_file(name, size);
    return (foreign){fd, map_file(fd, size), size};
}

/* Fails if its fd was taken from us. */
static inline void release_foreign(foreign object) {
    unmap_file(object.bytes, object.size);
    assert_int_equal(close_handle(object.fd), 0);
}

static inline _Atomic uint64_t *state_of(foreign semaphore) {
    return semaphore.bytes;
}

static inline berth_stream *make_stream(berth_device *device) {
    berth_stream *stream = NULL;
    assert_ok(berth_stream_create(device, &stream));
    return stream;
}

static inline berth_status queue_wait(berth_stream *stream, berth_semaphore *semaphore,
                                      uint64_t value) {
    return berth_stream_wait(stream, &(berth_semaphore_point){semaphore, value}, 1, BERTH_FOREVER);
}

static inline berth_status queue_signal(berth_stream *stream, berth_semaphore *semaphore,
                                        uint64_t value) {
    return berth_stream_signal(stream, &(berth_semaphore_point){semaphore, value}, 1);
}

#endif

#include "core/semaphore.h"

#include "os/file.h"
#include "os/wait.h"

#include <inttypes.h>

berth_status berth_semaphore_create(berth_semaphore_kind kind, berth_semaphore **semaphore) {
    BERTH_REQUIRE(semaphore);
    *semaphore = NULL;
    if (kind < BERTH_TIMELINE || kind > BERTH_KEYED_MUTEX)
        return BERTH_FAIL(BERTH_INVALID_ARGUMENT, "kind %d is not a kind of semaphore", (int)kind);
    return berth_futex_semaphore_create(kind, true, semaphore);
}

/* The kind of Berth's own semaphores that a type takes, or 0. */
static berth_semaphore_kind own_kind(berth_semaphore_type type) {
    switch (type) {
    case BERTH_SEMAPHORE_TIMELINE_NATIVE:
        return BERTH_TIMELINE;
    case BERTH_SEMAPHORE_BINARY_NATIVE:
        return BERTH_BINARY;
    case BERTH_SEMAPHORE_KEYED_MUTEX_FD:
        return BERTH_KEYED_MUTEX;
    default:
        return 0;
    }
}

berth_status berth_semaphore_import(berth_device *device, const berth_semaphore_desc *desc,
                                    berth_semaphore **semaphore) {
    BERTH_REQUIRE(semaphore);
    *semaphore = NULL;
    device = berth_device_or_cpu(device);
    BERTH_TRY(berth_desc_check(desc, sizeof *desc));
    if (!berth_device_imports_semaphore(device, desc->type))
        return BERTH_FAIL(BERTH_UNSUPPORTED, "device %s does not import semaphores of type %d",
                          device->name, (int)desc->type);
    berth_semaphore_kind kind = own_kind(desc->type);
    /* No driver has a keyed mutex in an fd. */
    if (kind == BERTH_KEYED_MUTEX || (kind && berth_futex_semaphore_recognise(desc->handle)))
        return berth_futex_semaphore_import(desc->handle, kind, semaphore);
    return device->backend->semaphore_import(device, desc, semaphore);
}

berth_status berth_semaphore_export(const berth_semaphore *semaphore, berth_handle *handle) {
    BERTH_REQUIRE(handle);
    *handle = BERTH_NO_HANDLE;
    BERTH_REQUIRE(semaphore);
    if (!semaphore->ops->export_handle)
        return BERTH_FAIL(BERTH_UNSUPPORTED, "a driver's semaphore cannot be exported again");
    return semaphore->ops->export_handle(semaphore, handle);
}

void berth_semaphore_retain(berth_semaphore *semaphore) {
    if (semaphore)
        berth_references_add(&semaphore->references);
}

void berth_semaphore_release(berth_semaphore *semaphore) {
    if (semaphore && berth_references_drop(&semaphore->references))
        semaphore->ops->destroy(semaphore);
}

berth_status berth_semaphore_check_points(const berth_semaphore_point *points, size_t count,
                                          bool signal) {
    if (count && !points)
        return BERTH_FAIL(BERTH_INVALID_ARGUMENT, "points is NULL, but count is %zu", count);
    for (size_t i = 0; i < count; i++) {
        const berth_semaphore *semaphore = points[i].semaphore;
        if (!semaphore)
            return BERTH_FAIL(BERTH_INVALID_ARGUMENT, "semaphore %zu is NULL", i);
        if (semaphore->kind == BERTH_KEYED_MUTEX && points[i].value == UINT64_MAX)
            return BERTH_FAIL(BERTH_INVALID_ARGUMENT, "UINT64_MAX is not a valid key");
        if (signal && !semaphore->ops->signal)
            return BERTH_FAIL(BERTH_UNSUPPORTED, "only its driver can signal semaphore %zu", i);
    }
    return BERTH_OK;
}

/* A wait on anything but a timeline takes something, and the same signal puts it back. */
static void give_back(const berth_semaphore_point *points, size_t count) {
    for (size_t i = 0; i < count; i++) {
        berth_semaphore *semaphore = points[i].semaphore;
        if (semaphore->kind != BERTH_TIMELINE && semaphore->ops->signal)
            (void)semaphore->ops->signal(semaphore, points[i].value);
    }
}

berth_status berth_semaphore_wait_points(const berth_semaphore_point *points, size_t count,
                                         berth_wait_limit limit) {
    for (size_t i = 0; i < count; i++) {
        berth_semaphore *semaphore = points[i].semaphore;
        berth_status status = semaphore->ops->wait(semaphore, points[i].value, limit);
        if (status == BERTH_OK)
            continue;
        give_back(points, i);
        if (status == BERTH_TIMEOUT)
            berth_set_error("timed out waiting for value %" PRIu64 " of semaphore %zu",
                            points[i].value, i);
        return status;
    }
    return BERTH_OK;
}

berth_status berth_semaphore_wait_all(const berth_semaphore_point *points, size_t count,
                                      uint64_t timeout_ns) {
    BERTH_TRY(berth_semaphore_check_points(points, count, false));
    return berth_semaphore_wait_points(points, count,
                                       (berth_wait_limit){berth_os_deadline(timeout_ns), NULL});
}

berth_status berth_semaphore_signal_all(const berth_semaphore_point *points, size_t count) {
    BERTH_TRY(berth_semaphore_check_points(points, count, true));
    berth_status result = BERTH_OK;
    for (size_t i = 0; i < count; i++) {
        berth_status status =
            points[i].semaphore->ops->signal(points[i].semaphore, points[i].value);
        if (status != BERTH_OK)
            result = status;
    }
    return result;
}

berth_status berth_semaphore_wait(berth_semaphore *semaphore, uint64_t value, uint64_t timeout_ns) {
    return berth_semaphore_wait_all(&(berth_semaphore_point){semaphore, value}, 1, timeout_ns);
}

berth_status berth_semaphore_signal(berth_semaphore *semaphore, uint64_t value) {
    return berth_semaphore_signal_all(&(berth_semaphore_point){semaphore, value}, 1);
}

berth_status berth_semaphore_value(berth_semaphore *semaphore, uint64_t *value) {
    BERTH_REQUIRE(semaphore);
    BERTH_REQUIRE(value);
    if (semaphore->kind != BERTH_TIMELINE || !semaphore->ops->value)
        return BERTH_FAIL(BERTH_UNSUPPORTED, "only a timeline has a value");
    return semaphore->ops->value(semaphore, value);
}

berth_status berth_semaphore_fail(berth_semaphore *semaphore, const char *reason) {
    BERTH_REQUIRE(semaphore);
    BERTH_REQUIRE(reason);
    if (!semaphore->ops->fail)
        return BERTH_FAIL(BERTH_UNSUPPORTED, "a driver's semaphore has no failed state");
    semaphore->ops->fail(semaphore, BERTH_FAILED, reason);
    return BERTH_OK;
}

void berth_semaphore_fail_points(const berth_semaphore_point *points, size_t count,
                                 const char *reason) {
    for (size_t i = 0; i < count; i++)
        if (points[i].semaphore->ops->fail)
            points[i].semaphore->ops->fail(points[i].semaphore, BERTH_FAILED, reason);
}

berth_status berth_timeline_check_rise(uint64_t old, uint64_t value) {
    if (value < old)
        return BERTH_FAIL(BERTH_INVALID_ARGUMENT,
                          "value %" PRIu64 " would take the timeline back from %" PRIu64, value,
                          old);
    return BERTH_OK;
}

/* Waits that are pending on the GPU itself, on the stand-in for CUDA. It aborts on a free or a load
 * behind one. */
#include "backends/gpu/device.h"
#include "gpu/support.h"

static berth_device *device;
static standin_control *driver;

/* A stream, a driver's semaphore, and two bytes of which the first is to be copied to the second.
 */
typedef struct scene {
    berth_stream *stream;
    foreign state;
    berth_semaphore *semaphore;
    berth_memory *memory;
    char *bytes;
} scene;

static scene open_scene(berth_semaphore_type type) {
    scene made = {make_stream(device), make_foreign(STANDIN_SEMAPHORE, sizeof(uint64_t)),
                  .memory = make_memory(device, 2)};
    made.bytes = berth_memory_data(made.memory);
    assert_ok(import_semaphore(device, type, made.state.fd, &made.semaphore));
    return made;
}

static void queue_copy(const scene *self) {
    assert_ok(berth_stream_copy(self->stream, self->memory, 1, self->memory, 0, 1));
}

static void close_scene(scene self) {
    berth_stream_release(self.stream);
    berth_semaphore_release(self.semaphore);
    berth_memory_release(self.memory);
    release_foreign(self.state);
}

TEST(a_release_behind_a_wait_is_put_off_until_the_wait_ends) {
    for (int type = BERTH_SEMAPHORE_TIMELINE_NATIVE; type <= BERTH_SEMAPHORE_BINARY_NATIVE;
         type++) {
        scene self = open_scene(type);
        foreign object = make_foreign(STANDIN_MEMORY, 4096);
        berth_memory *bystander = NULL;
        assert_ok(import_fd(device, BERTH_MEMORY_OPAQUE_NATIVE, object.fd, 4096, 0, &bystander));
        assert_ok(queue_wait(self.stream, self.semaphore, 1));
        queue_copy(&self);
        berth_memory_release(bystander);
        berth_stream_release(make_stream(device));
        assert_fails(berth_stream_synchronize(self.stream, 5 * MILLISECOND), BERTH_TIMEOUT,
                     "stream");
        assert_int_equal(driver->mapped_buffers, 1);
        self.bytes[0] = 'x';
        *state_of(self.state) = 1;
        assert_ok(berth_stream_synchronize(self.stream, PATIENCE));
        assert_int_equal(self.bytes[1], 'x');
        assert_int_equal(*state_of(self.state), type == BERTH_SEMAPHORE_TIMELINE_NATIVE);
        assert_int_equal(driver->mapped_buffers, 0);
        release_foreign(object);
        close_scene(self);
    }
}

TEST(a_binary_signal_has_reached_the_driver_when_the_call_returns) {
    scene self = open_scene(BERTH_SEMAPHORE_BINARY_NATIVE);
    assert_ok(queue_wait(self.stream, self.semaphore, 0));
    for (int i = 0; i < 100; i++)
        queue_copy(&self);
    driver->signal.value = 1;
    assert_ok(queue_signal(self.stream, self.semaphore, 0));
    assert_int_equal(driver->signal.value, 0);
    *state_of(self.state) = 1;
    assert_ok(berth_stream_synchronize(self.stream, PATIENCE));
    close_scene(self);
}

TEST(after_a_failure_a_drivers_semaphore_is_left_unsignalled) {
    scene self = open_scene(BERTH_SEMAPHORE_TIMELINE_NATIVE);
    berth_semaphore *producer = make_semaphore(BERTH_TIMELINE);
    self.bytes[0] = 'x';
    assert_ok(queue_signal(self.stream, self.semaphore, 1));
    assert_ok(queue_wait(self.stream, producer, 1));
    queue_copy(&self);
    assert_ok(queue_signal(self.stream, self.semaphore, 2));
    assert_ok(berth_semaphore_fail(producer, "the producer broke"));
    assert_fails(berth_stream_synchronize(self.stream, PATIENCE), BERTH_FAILED, "producer broke");
    assert_int_equal(*state_of(self.state), 1);
    assert_int_equal(self.bytes[1], 0);
    berth_semaphore_release(producer);
    close_scene(self);
}

TEST(a_stream_that_is_stuck_can_be_released_and_is_cleared_up_later) {
    scene self = open_scene(BERTH_SEMAPHORE_TIMELINE_NATIVE);
    berth_semaphore *done = make_semaphore(BERTH_TIMELINE);
    assert_ok(queue_wait(self.stream, self.semaphore, 1));
    assert_ok(queue_signal(self.stream, done, 1));
    berth_stream_release(self.stream);
    assert_fails(berth_semaphore_wait(done, 1, 0), BERTH_FAILED, "released while it waited");
    *state_of(self.state) = 1;
    for (uint64_t start = now_ns(); berth_gpu_of(device)->pending_waits > 0;) {
        require(now_ns() - start < PATIENCE);
        berth_stream_release(make_stream(device));
    }
    self.stream = NULL;
    berth_semaphore_release(done);
    close_scene(self);
}

TEST(what_a_driver_cannot_do_is_refused) {
    scene self = open_scene(BERTH_SEMAPHORE_TIMELINE_NATIVE);
    berth_stream *other = make_stream(device_named("cuda:1"));
    void *native = NULL;
    assert_fails(
        berth_stream_wait(self.stream, &(berth_semaphore_point){self.semaphore, 1}, 1, 1000),
        BERTH_UNSUPPORTED, "no timeout");
    assert_fails(berth_semaphore_wait(self.semaphore, 0, 0), BERTH_UNSUPPORTED, "only a stream");
    assert_fails(berth_semaphore_signal(self.semaphore, 1), BERTH_UNSUPPORTED, "only a stream");
    assert_fails(queue_wait(other, self.semaphore, 1), BERTH_INVALID_ARGUMENT, "cuda:0");
    berth_stream_release(other);
    other = make_stream(device_named("hip:0"));
    assert_fails(berth_stream_lend(other, &native), BERTH_UNSUPPORTED, "hip:0");
    berth_stream_release(other);
    close_scene(self);
}

static berth_status fill_first_byte(void *native, char *bytes, unsigned char value) {
    berth_gpu *gpu = berth_gpu_of(device);
    return BERTH_GPU_CURRENT(gpu, BERTH_GPU_CALL(gpu, fill, bytes, value, 1, native));
}

TEST(work_of_the_callers_own_keeps_its_place_on_a_lent_stream) {
    scene self = open_scene(BERTH_SEMAPHORE_TIMELINE_NATIVE);
    berth_semaphore *ready = make_semaphore(BERTH_TIMELINE);
    berth_semaphore *done = make_semaphore(BERTH_TIMELINE);
    void *native = NULL;
    assert_ok(berth_stream_lend(self.stream, &native));
    for (unsigned char n = 1; n <= 3; n++) {
        assert_ok(queue_wait(self.stream, ready, n));
        assert_ok(fill_first_byte(native, self.bytes, n));
        queue_copy(&self);
        assert_ok(queue_signal(self.stream, done, n));
    }
    for (unsigned char n = 1; n <= 3; n++) {
        assert_fails(berth_semaphore_wait(done, n, 5 * MILLISECOND), BERTH_TIMEOUT, "");
        assert_int_equal(self.bytes[0], n - 1);
        assert_ok(berth_semaphore_signal(ready, n));
        assert_ok(berth_semaphore_wait(done, n, PATIENCE));
        assert_int_equal(self.bytes[1], n);
    }
    assert_ok(fill_first_byte(native, self.bytes, 9));
    assert_ok(berth_stream_synchronize(self.stream, PATIENCE));
    assert_int_equal(self.bytes[0], 9);
    assert_ok(queue_wait(self.stream, ready, 4)); /* the release opens this gate */
    close_scene(self);
    berth_semaphore_release(ready);
    berth_semaphore_release(done);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        leak_checked(a_release_behind_a_wait_is_put_off_until_the_wait_ends),
        leak_checked(a_binary_signal_has_reached_the_driver_when_the_call_returns),
        leak_checked(after_a_failure_a_drivers_semaphore_is_left_unsignalled),
        leak_checked(a_stream_that_is_stuck_can_be_released_and_is_cleared_up_later),
        leak_checked(what_a_driver_cannot_do_is_refused),
        leak_checked(work_of_the_callers_own_keeps_its_place_on_a_lent_stream),
    };
    device = device_named("cuda:0");
    driver = standin_of(device);
    return cmocka_run_group_tests(tests, NULL, NULL);
}

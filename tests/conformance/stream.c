#include "conformance/suite.h"

static berth_stream *make_stream(void) {
    berth_stream *stream = NULL;
    assert_ok(berth_stream_create(device, &stream));
    return stream;
}

static void queue_wait(berth_stream *stream, berth_semaphore *semaphore, uint64_t value) {
    assert_ok(
        berth_stream_wait(stream, &(berth_semaphore_point){semaphore, value}, 1, BERTH_FOREVER));
}

static void queue_signal(berth_stream *stream, berth_semaphore *semaphore, uint64_t value) {
    assert_ok(berth_stream_signal(stream, &(berth_semaphore_point){semaphore, value}, 1));
}

static berth_status count_call(void *counter, berth_status so_far) {
    *(int *)counter += so_far == BERTH_OK;
    return BERTH_OK;
}

TEST(opening_the_first_gate_passes_the_first_signal_alone) {
    berth_stream *stream = make_stream();
    berth_semaphore *gate = make_semaphore(BERTH_TIMELINE);
    berth_semaphore *done = make_semaphore(BERTH_TIMELINE);
    for (uint64_t n = 1; n <= 2; n++) {
        queue_wait(stream, gate, n);
        queue_signal(stream, done, n);
    }
    assert_fails(berth_semaphore_wait(done, 1, 5 * MILLISECOND), BERTH_TIMEOUT, "");
    assert_ok(berth_semaphore_signal(gate, 1));
    assert_ok(berth_semaphore_wait(done, 1, PATIENCE));
    assert_fails(berth_stream_synchronize(stream, 5 * MILLISECOND), BERTH_TIMEOUT, "stream");
    assert_int_equal(timeline_value(done), 1);
    assert_ok(berth_semaphore_signal(gate, 2));
    assert_ok(berth_stream_synchronize(stream, PATIENCE));
    assert_int_equal(timeline_value(done), 2);
    berth_stream_release(stream);
    berth_semaphore_release(gate);
    berth_semaphore_release(done);
}

TEST(queued_work_holds_its_memory_and_semaphores) {
    berth_stream *stream = make_stream();
    berth_semaphore *gate = make_semaphore(BERTH_BINARY);
    berth_semaphore *unwatched = make_semaphore(BERTH_TIMELINE);
    berth_memory *to = make_memory(device, 16);
    size_t mappings = count_memory_mappings();
    berth_memory *from = make_memory(device, 16);
    memcpy(berth_memory_data(from), "a late frame", 13);
    queue_wait(stream, gate, 0);
    assert_ok(berth_stream_copy(stream, to, 1, from, 2, 11));
    assert_fails(berth_stream_copy(stream, to, 6, from, 0, 11), BERTH_INVALID_ARGUMENT,
                 "to: 11 bytes");
    queue_signal(stream, unwatched, 1);
    berth_memory_release(from);
    berth_semaphore_release(unwatched);
    assert_ok(berth_semaphore_signal(gate, 0));
    assert_ok(berth_stream_synchronize(stream, PATIENCE));
    assert_string_equal((char *)berth_memory_data(to) + 1, "late frame");
    assert_int_equal(count_memory_mappings(), mappings);
    berth_stream_release(stream);
    berth_semaphore_release(gate);
    berth_memory_release(to);
}

static berth_status refuse(void *argument, berth_status so_far) {
    (void)argument;
    (void)so_far;
    return BERTH_OUT_OF_MEMORY;
}

TEST(a_failure_skips_work_and_fails_signals_until_it_is_reported) {
    static const char *const causes[] = {"timed out", "the producer broke", "back from 5",
                                         "returned status 3"};
    berth_stream *stream = make_stream();
    for (size_t cause = 0; cause < COUNT_OF(causes); cause++) {
        berth_semaphore *culprit = make_semaphore(cause == 0 ? BERTH_KEYED_MUTEX : BERTH_TIMELINE);
        berth_semaphore *done = make_semaphore(BERTH_TIMELINE);
        int calls = 0;
        queue_signal(stream, done, 1);
        if (cause == 0) {
            assert_ok(
                berth_stream_wait(stream, &(berth_semaphore_point){culprit, 9}, 1, MILLISECOND));
        } else if (cause == 1) {
            queue_wait(stream, culprit, 1);
            assert_ok(berth_semaphore_fail(culprit, causes[cause]));
        } else if (cause == 2) {
            queue_signal(stream, culprit, 5);
            queue_signal(stream, culprit, 4);
        } else {
            assert_ok(berth_stream_call(stream, refuse, NULL));
        }
        assert_ok(berth_stream_call(stream, count_call, &calls));
        queue_signal(stream, done, 2);
        assert_fails(berth_semaphore_wait(done, 2, PATIENCE), BERTH_FAILED, causes[cause]);
        assert_ok(berth_semaphore_wait(done, 1, 0));
        assert_fails(berth_stream_synchronize(stream, PATIENCE), BERTH_FAILED, causes[cause]);
        assert_int_equal(calls, 0);
        assert_ok(berth_stream_call(stream, count_call, &calls));
        assert_ok(berth_stream_synchronize(stream, PATIENCE));
        assert_int_equal(calls, 1);
        berth_semaphore_release(culprit);
        berth_semaphore_release(done);
    }
    berth_stream_release(stream);
}

TEST(a_release_finishes_what_can_run_and_fails_the_rest) {
    for (uint64_t pause = 0; pause <= 5 * MILLISECOND; pause += 5 * MILLISECOND) {
        berth_stream *stream = make_stream();
        berth_semaphore *gate = make_semaphore(BERTH_TIMELINE);
        berth_semaphore *done = make_semaphore(BERTH_TIMELINE);
        for (uint64_t n = 0; n < 2; n++) {
            queue_wait(stream, gate, n);
            queue_signal(stream, done, n + 1);
        }
        sleep_ns(pause);
        berth_stream_release(stream);
        assert_ok(berth_semaphore_wait(done, 1, 0));
        assert_fails(berth_semaphore_wait(done, 2, 0), BERTH_FAILED, "released while it waited");
        berth_semaphore_release(gate);
        berth_semaphore_release(done);
    }
}

enum { STREAMS = 4, STEPS = 60 };

typedef struct step {
    const struct step *needs[3];
    size_t need_count;
    berth_semaphore *finished;
    size_t stream;
    bool ran; /* guarded by the semaphores alone */
} step;

static berth_status run_step(void *argument, berth_status so_far) {
    step *self = argument;
    self->ran = so_far == BERTH_OK;
    for (size_t i = 0; i < self->need_count; i++)
        self->ran = self->ran && self->needs[i]->ran;
    return BERTH_OK;
}

/* Steps need random earlier steps, and whole streams are filled one after another, so most waits
 * are queued before their signals. */
TEST(random_orders_across_streams_keep_every_dependency) {
    for (uint64_t seed = 0; seed < 20; seed++) {
        uint64_t random = seed;
        berth_stream *streams[STREAMS];
        berth_semaphore *timelines[STREAMS];
        step steps[STEPS] = {0};
        for (size_t s = 0; s < STREAMS; s++) {
            streams[s] = make_stream();
            timelines[s] = make_semaphore(BERTH_TIMELINE);
        }
        for (size_t i = 0; i < STEPS; i++) {
            steps[i].stream = random_below(&random, STREAMS);
            steps[i].finished = timelines[steps[i].stream];
            steps[i].need_count = i ? random_below(&random, 4) : 0;
            for (size_t n = 0; n < steps[i].need_count; n++)
                steps[i].needs[n] = &steps[random_below(&random, i)];
        }
        for (size_t i = 0; i < (size_t)STREAMS * STEPS; i++) {
            step *next = &steps[i % STEPS];
            if (next->stream != i / STEPS)
                continue;
            berth_semaphore_point points[3];
            for (size_t n = 0; n < next->need_count; n++)
                points[n] = (berth_semaphore_point){next->needs[n]->finished,
                                                    (uint64_t)(next->needs[n] - steps) + 1};
            assert_ok(berth_stream_wait(streams[next->stream], points, next->need_count, PATIENCE));
            assert_ok(berth_stream_call(streams[next->stream], run_step, next));
            queue_signal(streams[next->stream], next->finished, i % STEPS + 1);
        }
        for (size_t s = 0; s < STREAMS; s++) {
            assert_ok(berth_stream_synchronize(streams[s], PATIENCE));
            berth_stream_release(streams[s]);
            berth_semaphore_release(timelines[s]);
        }
        for (size_t i = 0; i < STEPS; i++)
            assert_true(steps[i].ran);
    }
}

TEST(one_call_waits_for_and_signals_every_kind) {
    berth_stream *stream = make_stream();
    berth_semaphore *timeline = make_semaphore(BERTH_TIMELINE);
    berth_semaphore *binary = make_semaphore(BERTH_BINARY);
    berth_semaphore *mutex = make_semaphore(BERTH_KEYED_MUTEX);
    const berth_semaphore_point there[] = {{binary, 0}, {mutex, 1}, {timeline, 1}};
    const berth_semaphore_point back[] = {{timeline, 2}, {mutex, 2}, {binary, 0}};
    assert_ok(berth_semaphore_wait(mutex, 0, 0));
    assert_ok(berth_stream_wait(stream, there, COUNT_OF(there), PATIENCE));
    assert_ok(berth_stream_signal(stream, back, COUNT_OF(back)));
    assert_ok(berth_semaphore_signal_all(there, COUNT_OF(there)));
    assert_ok(berth_semaphore_wait_all(back, COUNT_OF(back), PATIENCE));
    assert_ok(berth_stream_synchronize(stream, PATIENCE));
    berth_stream_release(stream);
    for (size_t i = 0; i < COUNT_OF(there); i++)
        berth_semaphore_release(there[i].semaphore);
}

TEST(another_devices_memory_is_refused) {
    berth_stream *stream = make_stream();
    berth_memory *ours = make_memory(device, 8);
    berth_memory *other = make_memory(NULL, 8);
    assert_fails(berth_stream_copy(stream, ours, 0, other, 0, 8), BERTH_INVALID_ARGUMENT,
                 "from belongs to device cpu");
    berth_image_desc desc = {
        .struct_size = sizeof desc, .format = BERTH_FORMAT_R8, .width = 1, .height = 1};
    berth_image *image = NULL;
    assert_ok(berth_image_map(other, &desc, &image));
    berth_image_tensor_desc tensor = {.struct_size = sizeof tensor, .memory = other, .offset = 4};
    assert_fails(berth_image_to_tensor(image, &tensor, stream), BERTH_INVALID_ARGUMENT,
                 "the stream belongs to");
    berth_image_release(image);
    berth_memory_release(ours);
    berth_memory_release(other);
    berth_stream_release(stream);
}

static int use_inherited(void *stream) {
    bool refused = berth_stream_synchronize(stream, BERTH_FOREVER) == BERTH_UNSUPPORTED &&
                   berth_stream_call(stream, refuse, NULL) == BERTH_UNSUPPORTED &&
                   strstr(berth_last_error(), "fork");
    berth_stream_release(stream);
    return !refused;
}

TEST(a_child_is_refused_its_parents_stream) {
    if (!has_fork)
        skip_because("this system has no fork");
    berth_stream *stream = make_stream();
    assert_int_equal(child_finish(child_start(use_inherited, stream)), 0);
    berth_stream_release(stream);
}

TEST(a_device_without_streams_says_so) {
    berth_stream *stream = NULL;
    assert_fails(berth_stream_create(device, &stream), BERTH_UNSUPPORTED, "has no streams");
}

int test_streams(void) {
    const struct CMUnitTest no_streams[] = {leak_checked(a_device_without_streams_says_so)};
    const struct CMUnitTest streams[] = {
        leak_checked(opening_the_first_gate_passes_the_first_signal_alone),
        leak_checked(queued_work_holds_its_memory_and_semaphores),
        leak_checked(a_failure_skips_work_and_fails_signals_until_it_is_reported),
        leak_checked(a_release_finishes_what_can_run_and_fails_the_rest),
        leak_checked(random_orders_across_streams_keep_every_dependency),
        leak_checked(one_call_waits_for_and_signals_every_kind),
        leak_checked(another_devices_memory_is_refused),
        leak_checked(a_child_is_refused_its_parents_stream),
    };
    return berth_device_has_streams(device) ? cmocka_run_group_tests(streams, NULL, NULL)
                                            : cmocka_run_group_tests(no_streams, NULL, NULL);
}

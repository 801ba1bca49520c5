#include "conformance/suite.h"

#include <pthread.h>
#include <stdatomic.h>

static const berth_semaphore_type type_of[] = {
    [BERTH_TIMELINE] = BERTH_SEMAPHORE_TIMELINE_NATIVE,
    [BERTH_BINARY] = BERTH_SEMAPHORE_BINARY_NATIVE,
    [BERTH_KEYED_MUTEX] = BERTH_SEMAPHORE_KEYED_MUTEX_FD,
};

/* One semaphore, as its maker and as an importer hold it. */
typedef struct pair {
    berth_semaphore *made, *imported;
} pair;

static pair make_pair(berth_semaphore_kind kind) {
    pair both = {make_semaphore(kind), NULL};
    int fd = export_semaphore(both.made);
    assert_ok(import_semaphore(device, type_of[kind], fd, &both.imported));
    assert_int_equal(close_handle(fd), 0);
    return both;
}

static void release_pair(pair both) {
    berth_semaphore_release(both.made);
    berth_semaphore_release(both.imported);
}

TEST(a_timeline_only_rises) {
    pair timeline = make_pair(BERTH_TIMELINE);
    assert_ok(berth_semaphore_wait(timeline.imported, 0, 0));
    assert_ok(berth_semaphore_signal(timeline.made, 5));
    assert_ok(berth_semaphore_wait(timeline.imported, 3, 0));
    assert_fails(berth_semaphore_signal(timeline.imported, 4), BERTH_INVALID_ARGUMENT,
                 "value 4 would take the timeline back from 5");
    uint64_t start = now_ns();
    assert_fails(berth_semaphore_wait(timeline.made, 6, 5 * MILLISECOND), BERTH_TIMEOUT, "value 6");
    assert_true(now_ns() - start >= 5 * MILLISECOND);
    assert_ok(berth_semaphore_signal(timeline.imported, UINT64_MAX));
    assert_int_equal(timeline_value(timeline.made), UINT64_MAX);
    release_pair(timeline);
}

/* A plain model of the three kinds. */
typedef struct model {
    berth_semaphore_kind kind;
    uint64_t value;
    bool held;
} model;

static bool model_wait(model *expected, uint64_t value) {
    if (expected->kind == BERTH_TIMELINE)
        return expected->value >= value;
    if (expected->held || (expected->kind == BERTH_KEYED_MUTEX && expected->value != value))
        return false;
    expected->held = true;
    return true;
}

static bool model_signal(model *expected, uint64_t value) {
    if (expected->kind == BERTH_TIMELINE ? value < expected->value
                                         : expected->kind == BERTH_KEYED_MUTEX && !expected->held)
        return false;
    *expected = (model){expected->kind, value, false};
    return true;
}

TEST(random_waits_and_signals_follow_the_model) {
    for (uint64_t seed = 0; seed < 30; seed++) {
        uint64_t random = seed;
        model models[] = {
            {BERTH_TIMELINE, 0, false}, {BERTH_BINARY, 0, true}, {BERTH_KEYED_MUTEX, 0, false}};
        pair pairs[] = {make_pair(BERTH_TIMELINE), make_pair(BERTH_BINARY),
                        make_pair(BERTH_KEYED_MUTEX)};
        for (int step = 0; step < 300; step++) {
            bool signal = random_below(&random, 2);
            size_t count = random_below(&random, 4);
            berth_semaphore_point points[3] = {0};
            model after[COUNT_OF(models)];
            memcpy(after, models, sizeof after);
            bool passes = true;
            for (size_t i = 0; i < count; i++) {
                size_t which = random_below(&random, COUNT_OF(models));
                uint64_t value = (which == 0 ? (uint64_t)step / 8 : 0) + random_below(&random, 3);
                points[i] = (berth_semaphore_point){
                    random_below(&random, 2) ? pairs[which].made : pairs[which].imported, value};
                passes = (signal ? model_signal : model_wait)(&after[which], value) && passes;
            }
            if (signal)
                assert_int_equal(berth_semaphore_signal_all(points, count),
                                 passes ? BERTH_OK : BERTH_INVALID_ARGUMENT);
            else
                assert_int_equal(berth_semaphore_wait_all(points, count, 0),
                                 passes ? BERTH_OK : BERTH_TIMEOUT);
            if (signal || passes) /* a wait that fails takes nothing */
                memcpy(models, after, sizeof after);
        }
        for (size_t i = 0; i < COUNT_OF(pairs); i++)
            release_pair(pairs[i]);
    }
}

enum { TURNS = 2000, PLAYERS = 3 };

typedef struct player {
    berth_semaphore *semaphore;
    berth_semaphore_kind kind;
    uint64_t seat;
    uint64_t *counter; /* guarded by the semaphore alone */
    int mistakes;
} player;

static int play(void *argument) {
    player *self = argument;
    for (uint64_t turn = self->seat; turn < TURNS; turn += PLAYERS) {
        if (berth_semaphore_wait(self->semaphore, turn, PATIENCE) != BERTH_OK)
            return ++self->mistakes;
        uint64_t seen = (*self->counter)++;
        self->mistakes += self->kind != BERTH_BINARY && seen != turn;
        self->mistakes += berth_semaphore_signal(self->semaphore, turn + 1) != BERTH_OK;
    }
    return self->mistakes > 0;
}

static void *play_in_thread(void *argument) {
    play(argument);
    return NULL;
}

/* A child ends without releasing these. */
static berth_semaphore *open_semaphore(const peer_gifts *gifts) {
    berth_semaphore *semaphore = NULL;
    (void)import_semaphore(NULL, type_of[gifts->numbers[0]], gifts->handles[0], &semaphore);
    return semaphore;
}

static void *open_memory(int fd) {
    berth_memory *memory = NULL;
    (void)import_fd(NULL, BERTH_MEMORY_RAW_FD, fd, 0, 0, &memory);
    return berth_memory_data(memory);
}

static pid_t start_with(peer_body *body, const berth_semaphore *semaphore,
                        berth_semaphore_kind kind, const berth_memory *memory, uint64_t seat) {
    berth_handle shared = 0;
    if (memory)
        assert_ok(berth_memory_export(memory, BERTH_MEMORY_RAW_FD, &shared));
    peer_gifts gifts = {{export_semaphore(semaphore), (int)shared}, {kind, seat}};
    pid_t peer = peer_start(body, gifts);
    berth_handle_close(gifts.handles[0]);
    if (memory)
        berth_handle_close(shared);
    return peer;
}

static int play_in_process(const peer_gifts *gifts) {
    return play(&(player){open_semaphore(gifts), gifts->numbers[0], gifts->numbers[1],
                          open_memory(gifts->handles[1]), 0});
}

static void take_turns(berth_semaphore_kind kind, bool in_processes) {
    pair both = make_pair(kind);
    berth_memory *memory = make_memory(NULL, sizeof(uint64_t));
    uint64_t *counter = berth_memory_data(memory);
    player players[PLAYERS];
    pid_t children[PLAYERS];
    pthread_t threads[PLAYERS];
    if (kind == BERTH_BINARY)
        assert_ok(berth_semaphore_signal(both.made, 0));
    for (size_t i = 0; i < PLAYERS; i++) {
        players[i] = (player){both.imported, kind, i, counter, 0};
        if (in_processes)
            children[i] = start_with(play_in_process, both.made, kind, memory, i);
        else
            require(pthread_create(&threads[i], NULL, play_in_thread, &players[i]) == 0);
    }
    for (size_t i = 0; i < PLAYERS; i++) {
        assert_int_equal(in_processes ? child_finish(children[i]) : pthread_join(threads[i], NULL),
                         0);
        assert_int_equal(players[i].mistakes, 0);
    }
    assert_int_equal(*counter, TURNS);
    berth_memory_release(memory);
    release_pair(both);
}

TEST(every_kind_orders_threads_and_processes) {
    for (berth_semaphore_kind kind = BERTH_TIMELINE; kind <= BERTH_KEYED_MUTEX; kind++) {
        take_turns(kind, false);
        take_turns(kind, true);
    }
}

static int fail_soon(const peer_gifts *gifts) {
    sleep_ns(10 * MILLISECOND);
    return berth_semaphore_fail(open_semaphore(gifts), "the \033camera broke");
}

TEST(a_failure_wakes_waiters_and_lasts) {
    for (berth_semaphore_kind kind = BERTH_TIMELINE; kind <= BERTH_KEYED_MUTEX; kind++) {
        pair both = make_pair(kind);
        pid_t child = start_with(fail_soon, both.made, kind, NULL, 0);
        assert_fails(berth_semaphore_wait(both.imported, 1, PATIENCE), BERTH_FAILED,
                     "the ?camera broke");
        assert_int_equal(child_finish(child), 0);
        assert_ok(berth_semaphore_fail(both.made, "a later reason"));
        assert_fails(berth_semaphore_signal(both.made, 1), BERTH_FAILED, "camera");
        release_pair(both);
    }
}

TEST(a_failure_spares_what_was_signalled_before) {
    pair timeline = make_pair(BERTH_TIMELINE);
    assert_ok(berth_semaphore_signal(timeline.made, 2));
    assert_ok(berth_semaphore_fail(timeline.made, "frame 3 is lost"));
    assert_ok(berth_semaphore_wait(timeline.imported, 2, 0));
    assert_fails(berth_semaphore_wait(timeline.imported, 3, 0), BERTH_FAILED, "frame 3 is lost");
    release_pair(timeline);
}

static int store_without_waking(const peer_gifts *gifts) {
    char *state = open_memory(gifts->handles[0]);
    sleep_ns(10 * MILLISECOND);
    atomic_store((_Atomic uint64_t *)(state + SEMAPHORE_VALUE_OFFSET), 1);
    return 0;
}

TEST(a_signaller_that_dies_before_its_wake_leaves_nobody_asleep) {
    pair timeline = make_pair(BERTH_TIMELINE);
    pid_t child = start_with(store_without_waking, timeline.made, BERTH_TIMELINE, NULL, 0);
    assert_ok(berth_semaphore_wait(timeline.imported, 1, BERTH_FOREVER));
    assert_int_equal(child_finish(child), 0);
    release_pair(timeline);
}

enum { RELAYS = 240, LOOKS_AGAIN_AFTER = 100 * MILLISECOND };

/* Each pause outlasts the others' spinning, so every turn has to wake several sleepers. Returns how
 * many turns came so late that their wake may have been lost. */
static int relay(const peer_gifts *gifts) {
    berth_semaphore *timeline = open_semaphore(gifts);
    uint64_t *signalled_ns = open_memory(gifts->handles[1]);
    int late = 0;
    for (uint64_t turn = gifts->numbers[1]; turn < RELAYS; turn += PLAYERS) {
        if (berth_semaphore_wait(timeline, turn, PATIENCE) != BERTH_OK)
            return RELAYS / PLAYERS;
        late += turn >= PLAYERS && now_ns() - *signalled_ns > LOOKS_AGAIN_AFTER / 2;
        sleep_ns(MILLISECOND);
        *signalled_ns = now_ns();
        (void)berth_semaphore_signal(timeline, turn + 1);
    }
    return late;
}

/* A sleeper that is not woken still gets there, by looking again. So only time tells. */
TEST(a_signal_wakes_every_sleeper_in_other_processes) {
    berth_semaphore *timeline = make_semaphore(BERTH_TIMELINE);
    berth_memory *memory = make_memory(NULL, sizeof(uint64_t));
    pid_t peers[PLAYERS];
    for (size_t i = 0; i < PLAYERS; i++)
        peers[i] = start_with(relay, timeline, BERTH_TIMELINE, memory, i);
    int late = 0;
    for (size_t i = 0; i < PLAYERS; i++)
        late += child_finish(peers[i]);
    assert_int_equal(timeline_value(timeline), RELAYS);
    assert_in_range(late, 0, RELAYS / 10); /* a loaded machine delays some */
    berth_memory_release(memory);
    berth_semaphore_release(timeline);
}

TEST(scribbling_neither_turns_a_timeline_back_nor_undoes_a_failure) {
    pair timeline = make_pair(BERTH_TIMELINE);
    berth_memory *shared = map_semaphore_state(timeline.made);
    assert_ok(berth_semaphore_signal(timeline.made, 7));
    assert_int_equal(timeline_value(timeline.imported), 7);
    memset(berth_memory_data(shared), 0, SEMAPHORE_SIZE);
    assert_int_equal(timeline_value(timeline.made), 7);
    assert_ok(berth_semaphore_wait(timeline.imported, 7, 0));
    assert_fails(berth_semaphore_signal(timeline.imported, 6), BERTH_INVALID_ARGUMENT, "from 7");

    memset(berth_memory_data(shared), 'x', SEMAPHORE_SIZE); /* a reason with no end */
    assert_fails(berth_semaphore_wait(timeline.imported, UINT64_MAX, 0), BERTH_FAILED, "xxx");
    memset(berth_memory_data(shared), 0, SEMAPHORE_SIZE);
    assert_fails(berth_semaphore_wait(timeline.imported, UINT64_MAX, 0), BERTH_FAILED, "failed");
    berth_memory_release(shared);
    release_pair(timeline);
}

static void assert_not_imported(berth_semaphore_type type, int fd, berth_status status,
                                const char *text) {
    berth_semaphore *semaphore = (berth_semaphore *)&fd;
    assert_fails(import_semaphore(device, type, fd, &semaphore), status, text);
    assert_null(semaphore);
}

TEST(bad_handles_are_refused_and_left_alone) {
    berth_semaphore *timeline = make_semaphore(BERTH_TIMELINE);
    int real = export_semaphore(timeline);
    int read_only = reopen(real, O_RDONLY);
    int blank = make_file(SEMAPHORE_SIZE);
    int forged = make_file(SEMAPHORE_SIZE);
    char header[16];
    read_at(real, 0, header, sizeof header);
    write_at(forged, 0, header, sizeof header);
    const berth_semaphore_type type = BERTH_SEMAPHORE_TIMELINE_NATIVE;
    assert_not_imported(type, -1, BERTH_INVALID_ARGUMENT, "not an open");
    assert_not_imported(type, blank, BERTH_INVALID_ARGUMENT, "not a Berth semaphore");
    assert_not_imported(type, forged, BERTH_INVALID_ARGUMENT, "not sealed");
    assert_not_imported(type, read_only, BERTH_INVALID_ARGUMENT, "not writable");
    assert_not_imported(BERTH_SEMAPHORE_BINARY_NATIVE, real, BERTH_INVALID_ARGUMENT,
                        "is a timeline");
    write_at(real, 8, "\2", 1);
    assert_not_imported(type, real, BERTH_UNSUPPORTED, "version 2");
    for (unsigned other = 0; other < 70; other++)
        assert_not_imported(other, -1,
                            berth_device_imports_semaphore(device, other) ? BERTH_INVALID_ARGUMENT
                                                                          : BERTH_UNSUPPORTED,
                            "");
    const int ours[] = {real, read_only, blank, forged};
    for (size_t i = 0; i < COUNT_OF(ours); i++)
        assert_int_equal(close_handle(ours[i]), 0);
    berth_semaphore_release(timeline);
}

TEST(bad_arguments_are_refused) {
    berth_semaphore *mutex = NULL;
    assert_fails(berth_semaphore_create(0, &mutex), BERTH_INVALID_ARGUMENT, "kind 0");
    mutex = make_semaphore(BERTH_KEYED_MUTEX);
    assert_fails(berth_semaphore_wait(mutex, UINT64_MAX, 0), BERTH_INVALID_ARGUMENT, "key");
    assert_fails(berth_semaphore_value(mutex, &(uint64_t){0}), BERTH_UNSUPPORTED, "timeline");
    assert_fails(berth_semaphore_wait(NULL, 0, 0), BERTH_INVALID_ARGUMENT, "NULL");
    assert_fails(berth_semaphore_signal_all(NULL, 2), BERTH_INVALID_ARGUMENT, "count is 2");
    berth_semaphore_release(mutex);
}

int test_semaphores(void) {
    const struct CMUnitTest semaphores[] = {
        leak_checked(a_timeline_only_rises),
        leak_checked(random_waits_and_signals_follow_the_model),
        leak_checked(every_kind_orders_threads_and_processes),
        leak_checked(a_failure_wakes_waiters_and_lasts),
        leak_checked(a_failure_spares_what_was_signalled_before),
        leak_checked(a_signaller_that_dies_before_its_wake_leaves_nobody_asleep),
        leak_checked(a_signal_wakes_every_sleeper_in_other_processes),
        leak_checked(scribbling_neither_turns_a_timeline_back_nor_undoes_a_failure),
        leak_checked(bad_handles_are_refused_and_left_alone),
        leak_checked(bad_arguments_are_refused),
    };
    return cmocka_run_group_tests(semaphores, NULL, NULL);
}

/* Sharing weights between a user's processes, in memory. */
#include "worker.h"

#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <string.h>
#include <sys/shm.h>
#include <unistd.h>

static sample *model;

static int set_up(void **state) {
    sample_reset(state);
    model = sample_create(0, BERTH_SHARING_USER);
    return 0;
}

static int tear_down(void **state) {
    (void)state;
    sample_free(model);
    return 0;
}

/* Counts the segments that the worker made, and gives their ids. */
static int segments_of(const worker *maker, int ids[SAMPLE_GROUPS]) {
    struct shm_info usage;
    int count = 0;
    for (int index = shmctl(0, SHM_INFO, (struct shmid_ds *)&usage); index >= 0; index--) {
        struct shmid_ds segment;
        int id = shmctl(index, SHM_STAT, &segment);
        if (id >= 0 && segment.shm_cpid == maker->pid)
            ids[count++ % SAMPLE_GROUPS] = id;
    }
    return count;
}

static void weights_outlive_their_packer_and_go_with_their_last_user(void **state) {
    (void)state;
    int ids[SAMPLE_GROUPS];
    worker first = worker_load(model, NULL);
    worker second = worker_load(model, NULL);
    worker_kill(&first);
    worker third = worker_load(model, NULL);
    assert_int_equal(*sample_packs, SAMPLE_WEIGHTS);
    assert_int_equal(segments_of(&first, ids), SAMPLE_GROUPS);
    worker_kill(&second);
    worker_kill(&third);
    assert_int_equal(segments_of(&first, ids), 0);
}

static void narrower_sharing_leaves_nothing_for_other_processes(void **state) {
    (void)state;
    int ids[SAMPLE_GROUPS];
    for (berth_sharing sharing = BERTH_SHARING_SESSION; sharing < BERTH_SHARING_USER; sharing++) {
        model->options.sharing = sharing;
        worker only = worker_load(model, NULL);
        assert_int_equal(segments_of(&only, ids), 0);
        worker_kill(&only);
    }
}

static void workers_that_start_together_pack_once(void **state) {
    (void)state;
    assert_workers_pack_once(model);
}

static void what_a_killed_writer_left_is_swept_by_any_next_start(void **state) {
    (void)state;
    for (int next_model = 0; next_model < 2; next_model++) {
        int ids[SAMPLE_GROUPS];
        model->signal_while_packing = SIGKILL;
        worker killed = worker_start(model, NULL);
        worker_await_signal(&killed, SIGKILL);
        worker_kill(&killed);
        sample *next = sample_create(next_model, BERTH_SHARING_USER);
        assert_true(sample_load(next));
        assert_string_equal(next->weights.stats.warning, "");
        assert_int_equal(segments_of(&killed, ids), 0);
        sample_free(next);
    }
}

static void the_sweep_spares_other_programs_segments(void **state) {
    (void)state;
    int id = shmget(0x5b000001 | (getpid() % 256) << 16, 4096, IPC_CREAT | IPC_EXCL | 0600);
    assert_int_equal(shmdt(shmat(id, NULL, 0)), 0);
    assert_true(sample_load(model));
    assert_int_equal(shmctl(id, IPC_RMID, NULL), 0);
}

static void a_stopped_writer_costs_only_the_sharing(void **state) {
    (void)state;
    model->signal_while_packing = SIGSTOP;
    worker stopped = worker_start(model, NULL);
    worker_await_signal(&stopped, SIGSTOP);
    model->signal_while_packing = 0;
    worker next = worker_load(model, NULL);
    assert_non_null(strstr(next.warning, "still writing"));
    kill(stopped.pid, SIGCONT);
    worker_await(&stopped);
    worker_kill(&stopped);
    worker_kill(&next);
}

static void corrupt(int id) {
    struct shmid_ds segment;
    assert_int_equal(shmctl(id, IPC_STAT, &segment), 0);
    assert_int_equal(segment.shm_perm.mode & 0777, 0400);
    segment.shm_perm.mode = 0600;
    assert_int_equal(shmctl(id, IPC_SET, &segment), 0);
    char *bytes = shmat(id, NULL, 0);
    bytes[50]++;
    shmdt(bytes);
    segment.shm_perm.mode = 0400;
    assert_int_equal(shmctl(id, IPC_SET, &segment), 0);
}

static void corrupted_weights_are_replaced(void **state) {
    (void)state;
    int ids[SAMPLE_GROUPS] = {0};
    worker first = worker_load(model, NULL);
    assert_int_equal(segments_of(&first, ids), SAMPLE_GROUPS);
    for (int i = 0; i < SAMPLE_GROUPS; i++)
        corrupt(ids[i]);
    worker second = worker_load(model, NULL);
    assert_true(sample_load(model));
    assert_int_equal(*sample_packs, 2 * SAMPLE_WEIGHTS);
    worker_kill(&first);
    worker_kill(&second);
}

static void users_share_nothing_with_each_other(void **state) {
    (void)state;
    worker stranger = worker_load(model, become_stranger);
    assert_true(sample_load(model));
    assert_string_equal(model->weights.stats.warning, "");
    assert_int_equal(*sample_packs, 2 * SAMPLE_WEIGHTS);
    worker_kill(&stranger);
}

static void sharing_needs_no_privilege_and_no_common_pid_namespace(void **state) {
    (void)state;
    worker first = worker_load(model, become_stranger_in_own_pid_namespace);
    worker second = worker_load(model, become_stranger_in_own_pid_namespace);
    assert_int_equal(*sample_packs, SAMPLE_WEIGHTS);
    worker_kill(&first);
    worker_kill(&second);
}

/* The limit is that of a new namespace, which ends with the worker. */
static bool set_own_limit(const char *path, const char *value) {
    int file = unshare(CLONE_NEWIPC) == 0 ? open(path, O_WRONLY) : -1;
    return file >= 0 && write(file, value, strlen(value)) > 0;
}

static bool allow_few_pages(void) {
    return set_own_limit("/proc/sys/kernel/shmall", "50");
}

static bool allow_few_segments(void) {
    return set_own_limit("/proc/sys/kernel/shmmni", "2");
}

static void a_full_store_costs_only_the_sharing(void **state) {
    (void)state;
    worker cramped = worker_load(model, allow_few_pages);
    assert_non_null(strstr(cramped.warning, "kernel.shmall"));
    worker_kill(&cramped);
    cramped = worker_load(model, allow_few_segments);
    assert_non_null(strstr(cramped.warning, "kernel.shmmni"));
    worker_kill(&cramped);
}

static void *load_model(void *unused) {
    (void)unused;
    return sample_load(model) ? model : NULL;
}

static void a_child_forked_in_the_middle_of_a_load_shares_its_weights(void **state) {
    (void)state;
#ifdef __SANITIZE_ADDRESS__
    print_message("ASan's allocator stays locked in a child forked beside running threads\n");
    skip();
#endif
    sample *same = sample_create(0, BERTH_SHARING_USER);
    pthread_t loader;
    assert_int_equal(pthread_create(&loader, NULL, load_model, NULL), 0);
    while (*sample_packs == 0)
        sched_yield();
    worker child = worker_load(same, NULL);
    void *loaded = NULL;
    pthread_join(loader, &loaded);
    assert_non_null(loaded);
    assert_int_equal(*sample_packs, SAMPLE_WEIGHTS);
    worker_kill(&child);
    sample_free(same);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(weights_outlive_their_packer_and_go_with_their_last_user),
        TEST(narrower_sharing_leaves_nothing_for_other_processes),
        TEST(workers_that_start_together_pack_once),
        TEST(what_a_killed_writer_left_is_swept_by_any_next_start),
        TEST(the_sweep_spares_other_programs_segments),
        TEST(a_stopped_writer_costs_only_the_sharing),
        TEST(corrupted_weights_are_replaced),
        TEST(users_share_nothing_with_each_other),
        TEST(sharing_needs_no_privilege_and_no_common_pid_namespace),
        TEST(a_full_store_costs_only_the_sharing),
        TEST(a_child_forked_in_the_middle_of_a_load_shares_its_weights),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

/* Keeping weights in a cache_dir. */
#include "worker.h"

#include "weights/cache.h"

#include <fcntl.h>
#include <ftw.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

/* Each test runs in an empty folder of its own. */
#define CACHE "not/yet/made"
static char home[32];
static sample *model;

static sample *cached_sample(int number) {
    sample *made = sample_create(number, BERTH_SHARING_USER);
    memcpy(made->options.cache_dir, CACHE, sizeof CACHE);
    made->options.cache_limit = (uint64_t)2 * SAMPLE_MIB << 20;
    return made;
}

static int set_up(void **state) {
    sample_reset(state);
    model = cached_sample(0);
    (void)snprintf(home, sizeof home, "/tmp/berth-cache-XXXXXX");
    return mkdtemp(home) ? chdir(home) : -1;
}

static int remove_one(const char *path, const struct stat *file, int kind, struct FTW *walk) {
    (void)file;
    (void)kind;
    (void)walk;
    return remove(path);
}

static int tear_down(void **state) {
    (void)state;
    sample_free(model);
    return nftw(home, remove_one, 8, FTW_DEPTH | FTW_PHYS);
}

/* Loads a model and lets it go. Returns how many weights that packed. */
static int packs_for(int number) {
    int before = *sample_packs;
    sample *passing = cached_sample(number);
    assert_true(sample_load(passing));
    assert_string_equal(passing->weights.stats.warning, "");
    sample_free(passing);
    usleep(20000); /* files' times are coarse */
    return *sample_packs - before;
}

/* Returns the bytes in the cache, and gives the path of its largest file. */
static uint64_t survey(char path[static 128]) {
    berth_handle folder = BERTH_NO_HANDLE;
    berth_cache_list list = {0};
    assert_int_equal(berth_os_folder_open(CACHE, false, &folder), BERTH_OK);
    assert_int_equal(berth_cache_read(folder, &list), BERTH_OK);
    for (size_t i = 0; i < list.count; i++)
        if (list.entries[i].bytes > 1 << 20)
            (void)snprintf(path, 128, CACHE "/%s", list.entries[i].name);
    free(list.entries);
    berth_os_handle_close(folder);
    return list.bytes;
}

static void weights_outlast_their_users_and_only_their_owner_reads_them(void **state) {
    (void)state;
    assert_workers_pack_once(model);
    assert_int_equal(packs_for(0), 0);
    char path[128];
    struct stat file;
    survey(path);
    assert_int_equal(stat(path, &file), 0);
    assert_int_equal(file.st_mode & 0777, 0400);
}

static void overwrite(const char *path, off_t from_end) {
    assert_int_equal(chmod(path, 0600), 0);
    int file = open(path, O_WRONLY);
    assert_int_equal(pwrite(file, "??", 2, lseek(file, 0, SEEK_END) - from_end), 2);
    close(file);
}

static void damaged_files_are_written_anew(void **state) {
    (void)state;
    enum { EMPTY, SHORT, CORRUPTED, OTHER_KEY, OTHER_VERSION, FIFO, LINK, WRITABLE, DAMAGES };
    char path[128];
    packs_for(0);
    uint64_t bytes = survey(path);
    for (int damage = 0; damage < DAMAGES; damage++) {
        assert_int_equal(chmod(path, damage == WRITABLE ? 0666 : 0600), 0);
        if (damage == EMPTY || damage == SHORT)
            assert_int_equal(truncate(path, damage == EMPTY ? 0 : 1 << 20), 0);
        if (damage >= CORRUPTED && damage <= OTHER_VERSION)
            overwrite(path, damage == CORRUPTED ? 1 << 20 : damage == OTHER_KEY ? 18 : 50);
        if (damage == FIFO || damage == LINK) {
            assert_int_equal(rename(path, "moved"), 0);
            assert_int_equal(damage == FIFO ? mkfifo(path, 0600) : symlink("../../../moved", path),
                             0);
        }
        assert_int_equal(packs_for(0), 1);
        assert_int_equal(packs_for(0), 0);
        assert_int_equal(survey(path), bytes);
    }
}

static void a_killed_writer_needs_no_clean_up(void **state) {
    (void)state;
    model->signal_while_packing = SIGKILL;
    worker killed = worker_start(model, NULL);
    worker_await_signal(&killed, SIGKILL);
    worker_kill(&killed);
    /* As if it had got a little further. */
    close(creat(CACHE "/" BERTH_CACHE_DRAFT, 0400));
    assert_int_equal(packs_for(0), SAMPLE_WEIGHTS);
    assert_int_not_equal(access(CACHE "/" BERTH_CACHE_DRAFT, F_OK), 0);
}

static void the_longest_unused_make_room_and_other_files_stay(void **state) {
    (void)state;
    char path[128];
    packs_for(0);
    close(creat(CACHE "/notes" BERTH_CACHE_SUFFIX, 0600));
    packs_for(1);
    assert_int_equal(packs_for(0), 0);
    packs_for(2);
    assert_true(survey(path) <= model->options.cache_limit);
    assert_int_equal(packs_for(0), 0);
    /* Threads write a model's groups in either order, so its small group may have stayed. */
    assert_in_range(packs_for(1), 1, SAMPLE_WEIGHTS);
    assert_int_equal(access(CACHE "/notes" BERTH_CACHE_SUFFIX, F_OK), 0);
}

static void weights_in_use_are_not_evicted(void **state) {
    (void)state;
    sample *other = cached_sample(1);
    other->options.cache_limit = SAMPLE_MIB << 20;
    assert_true(sample_load(model));
    assert_true(sample_load(other));
    assert_non_null(strstr(other->weights.stats.warning, "need more than its 5 MiB"));
    char path[128];
    assert_true(survey(path) <= other->options.cache_limit);
    sample_free(other);
}

static void assert_shared_in_memory_instead(bool (*prepare)(void), const char *warning) {
    worker first = worker_load(model, prepare);
    worker second = worker_load(model, prepare);
    assert_non_null(strstr(second.warning, "cache_dir \"" CACHE "\""));
    assert_non_null(strstr(second.warning, warning));
    worker_kill(&first);
    worker_kill(&second);
}

static void a_folder_that_cannot_be_made(void **state) {
    (void)state;
    close(creat("not", 0600));
    assert_shared_in_memory_instead(NULL, "Not a directory");
    assert_int_equal(*sample_packs, SAMPLE_WEIGHTS);
}

static void a_folder_of_another_user(void **state) {
    (void)state;
    packs_for(0);
    assert_shared_in_memory_instead(become_stranger, "Permission denied");
    assert_int_equal(*sample_packs, 2 * SAMPLE_WEIGHTS);
}

static void a_file_of_another_user_is_not_trusted(void **state) {
    (void)state;
    char path[128];
    packs_for(0);
    survey(path);
    if (chown(path, geteuid() + 1, getegid()) != 0) {
        print_message("giving a file away needs root\n");
        skip();
    }
    assert_int_equal(packs_for(0), 1);
}

static bool limit_file_size(void) {
    return setrlimit(RLIMIT_FSIZE, &(struct rlimit){1 << 20, 1 << 20}) == 0;
}

/* The mount is in a new namespace, which ends with the worker. */
static bool mount_own_disk(unsigned long flags) {
    return unshare(CLONE_NEWNS) == 0 && mount("", "/", "", MS_REC | MS_PRIVATE, NULL) == 0 &&
           mount("", home, "tmpfs", flags, "size=1m") == 0 && chdir(home) == 0;
}

static bool mount_small_disk(void) {
    return mount_own_disk(0);
}

static bool mount_read_only_disk(void) {
    return mount_own_disk(MS_RDONLY);
}

static void a_disk_that_takes_no_more(void **state) {
    (void)state;
    assert_shared_in_memory_instead(limit_file_size, "limit on a file's size");
    assert_shared_in_memory_instead(mount_small_disk, "No space left");
    assert_shared_in_memory_instead(mount_read_only_disk, "Read-only");
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(weights_outlast_their_users_and_only_their_owner_reads_them),
        TEST(damaged_files_are_written_anew),
        TEST(a_killed_writer_needs_no_clean_up),
        TEST(the_longest_unused_make_room_and_other_files_stay),
        TEST(weights_in_use_are_not_evicted),
        TEST(a_folder_that_cannot_be_made),
        TEST(a_folder_of_another_user),
        TEST(a_file_of_another_user_is_not_trusted),
        TEST(a_disk_that_takes_no_more),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

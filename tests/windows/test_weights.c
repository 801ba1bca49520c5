/* Packed weights that processes share, in memory and in a cache folder. */
#include "interop/support.h"
#include "interop/windows/handles.h"
#include "weights/cache.h"
#include "weights/weights.h"

#include <sddl.h>
#include <stdatomic.h>
#include <stdio.h>

enum { BYTES = 5 << 20, WORKERS = 4 };
enum { IN_MEMORY, ON_DISK, DYING };

/* What all processes of one test see. */
typedef struct board {
    atomic_int packs, loaded;
    atomic_bool over;
    uint64_t salt;
    char folder[MAX_PATH];
} board;

static board *shared;
static int board_file;

typedef struct model {
    uint64_t source[2];
    int way;
    const void *packed;
    berth_weights weights;
} model;

static berth_status pack(const berth_weight *weight, void *packed) {
    const model *self = weight->context;
    shared->packs++;
    if (self->way == DYING)
        TerminateProcess(GetCurrentProcess(), 9);
    sleep_ns(100 * MILLISECOND); /* so that loads which start together overlap */
    memset(packed, (int)self->source[1], BYTES);
    return BERTH_OK;
}

/* Whether the bytes are right. The cache has room for two. */
static bool load(model *self, uint8_t number, int way) {
    *self = (model){{shared->salt, number}, way, .packed = NULL};
    berth_weight weight = {.sources = {{self->source, sizeof self->source}},
                           .packed_bytes = BYTES,
                           .pack = pack,
                           .context = self,
                           .packed = &self->packed};
    berth_weight_options options = {.sharing = BERTH_SHARING_USER, .cache_limit = 5 * BYTES / 2};
    if (way == ON_DISK)
        (void)snprintf(options.cache_dir, sizeof options.cache_dir, "%s", shared->folder);
    if (berth_weights_load(&weight, 1, &options, &self->weights) != BERTH_OK)
        return false;
    const uint8_t *bytes = self->packed;
    return bytes[0] == number && memcmp(bytes, bytes + 1, BYTES - 1) == 0;
}

static int work(const peer_gifts *gifts) {
    model self;
    shared = map_file(gifts->handles[0], sizeof *shared);
    bool right = load(&self, 1, (int)gifts->numbers[0]) && !*self.weights.stats.warning;
    shared->loaded++;
    for (uint64_t start = now_ns(); !shared->over && now_ns() - start < PATIENCE;)
        sleep_ns(MILLISECOND);
    return !right;
}

static pid_t start_worker(int way) {
    return peer_start(work, (peer_gifts){{board_file}, {way}});
}

static void await_loads(int count) {
    for (uint64_t start = now_ns(); shared->loaded < count; sleep_ns(MILLISECOND))
        require(now_ns() - start < PATIENCE);
}

/* Loads a model and lets it go. */
static bool is_found(uint8_t number, int way) {
    model self;
    assert_true(load(&self, number, way));
    assert_string_equal(self.weights.stats.warning, "");
    berth_weights_release(&self.weights);
    return self.weights.stats.found_bytes > 0;
}

static void run_workers_together(int way) {
    pid_t workers[WORKERS];
    for (int i = 0; i < WORKERS; i++)
        workers[i] = start_worker(way);
    await_loads(WORKERS);
    assert_int_equal(shared->packs, 1);
    for (int i = 1; i < WORKERS; i++)
        child_kill(workers[i]);
    assert_true(is_found(1, way));
    shared->over = true;
    assert_int_equal(child_finish(workers[0]), 0);
}

TEST(workers_pack_once_and_the_memory_goes_with_its_last_user) {
    run_workers_together(IN_MEMORY);
    assert_false(is_found(1, IN_MEMORY));
}

TEST(a_writer_that_dies_leaves_neither_its_claim_nor_its_bytes) {
    assert_int_equal(child_finish(start_worker(DYING)), 9);
    assert_false(is_found(1, IN_MEMORY));
}

TEST(workers_pack_once_into_a_folder_that_outlasts_them) {
    run_workers_together(ON_DISK);
    assert_true(is_found(1, ON_DISK));
}

/* Removes them too, if asked to. */
static berth_cache_entry oldest_entry(size_t expected_count, bool remove) {
    berth_handle folder = BERTH_NO_HANDLE;
    berth_cache_list list = {0};
    assert_ok(berth_os_folder_open(shared->folder, false, &folder));
    assert_ok(berth_cache_read(folder, &list));
    require(list.count == expected_count);
    berth_cache_entry oldest = list.entries[0];
    for (size_t i = 0; remove && i < list.count; i++)
        assert_ok(berth_os_folder_remove(folder, list.entries[i].name));
    free(list.entries);
    berth_handle_close(folder);
    return oldest;
}

TEST(the_longest_unused_make_room_unless_another_process_holds_them) {
    pid_t holder = start_worker(ON_DISK);
    await_loads(1);
    assert_false(is_found(2, ON_DISK));
    assert_false(is_found(3, ON_DISK));
    assert_true(is_found(1, ON_DISK));
    child_kill(holder);
    sleep_ns(20 * MILLISECOND); /* for the clock of files to move on */
    assert_true(is_found(3, ON_DISK));
    assert_false(is_found(2, ON_DISK));
    assert_true(is_found(3, ON_DISK));
    (void)oldest_entry(2, false);
}

TEST(a_file_that_is_in_use_can_be_removed_and_written_anew) {
    pid_t holder = start_worker(ON_DISK);
    await_loads(1);
    (void)oldest_entry(1, true);
    assert_false(is_found(1, ON_DISK));
    assert_true(is_found(1, ON_DISK));
    child_kill(holder);
}

static void write_one_file(wchar_t path[2 * MAX_PATH]) {
    assert_false(is_found(1, ON_DISK));
    char text[2 * MAX_PATH];
    (void)snprintf(text, sizeof text, "%s\\%s", shared->folder, oldest_entry(1, false).name);
    require(MultiByteToWideChar(CP_UTF8, 0, text, -1, path, 2 * MAX_PATH));
}

TEST(a_damaged_file_is_written_anew) {
    wchar_t path[2 * MAX_PATH];
    write_one_file(path);
    FILE *file = _wfopen(path, L"r+b");
    require(file && fputc(7, file) == 7 && fclose(file) == 0);
    assert_false(is_found(1, ON_DISK));
    assert_true(is_found(1, ON_DISK));
}

TEST(a_file_that_others_could_change_is_written_anew) {
    wchar_t path[2 * MAX_PATH];
    write_one_file(path);
    PSECURITY_DESCRIPTOR everyone = NULL;
    require(ConvertStringSecurityDescriptorToSecurityDescriptorA("D:(A;;FA;;;WD)", SDDL_REVISION_1,
                                                                 &everyone, NULL));
    require(SetFileSecurityW(path, DACL_SECURITY_INFORMATION, everyone));
    LocalFree(everyone);
    assert_false(is_found(1, ON_DISK));
    assert_true(is_found(1, ON_DISK));
}

TEST(a_folder_that_cannot_be_made_costs_only_the_cache) {
    model self;
    (void)snprintf(shared->folder, sizeof shared->folder, "C:\\no|such");
    assert_true(load(&self, 1, ON_DISK));
    check_message(self.weights.stats.warning, "cannot create the folder", __FILE__, __LINE__);
    berth_weights_release(&self.weights);
    *shared->folder = '\0';
}

static int set_up(void **state) {
    *shared = (board){.salt = now_ns()};
    size_t length = GetTempPathA(sizeof shared->folder, shared->folder);
    (void)snprintf(shared->folder + length, sizeof shared->folder - length,
                   u8"berth-test\\\u4e16\\%llu", (unsigned long long)shared->salt);
    return note_resources(state);
}

static berth_status remove_file(void *folder, const berth_os_folder_entry *file) {
    return berth_os_folder_remove(*(berth_handle *)folder, file->name);
}

static int tear_down(void **state) {
    berth_handle folder = BERTH_NO_HANDLE;
    if (berth_os_folder_open(shared->folder, false, &folder) == BERTH_OK)
        assert_ok(berth_os_folder_list(folder, remove_file, &folder));
    berth_handle_close(folder);
    return check_resources(state);
}

#define CHECKED(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void) {
    const struct CMUnitTest weights[] = {
        CHECKED(workers_pack_once_and_the_memory_goes_with_its_last_user),
        CHECKED(a_writer_that_dies_leaves_neither_its_claim_nor_its_bytes),
        CHECKED(workers_pack_once_into_a_folder_that_outlasts_them),
        CHECKED(the_longest_unused_make_room_unless_another_process_holds_them),
        CHECKED(a_file_that_is_in_use_can_be_removed_and_written_anew),
        CHECKED(a_damaged_file_is_written_anew),
        CHECKED(a_file_that_others_could_change_is_written_anew),
        CHECKED(a_folder_that_cannot_be_made_costs_only_the_cache),
    };
    board_file = make_named_file("berth-test", sizeof *shared);
    shared = map_file(board_file, sizeof *shared);
    return cmocka_run_group_tests(weights, NULL, NULL);
}

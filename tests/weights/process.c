/* Sharing weights within one process. */
#include "sample.h"

#include "os/file.h"
#include "weights/group.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

static sample *loaded(sample *model) {
    assert_true(sample_load(model));
    return model;
}

static bool is_mapped(const void *address, bool write) {
    size_t usable = 0;
    assert_int_equal(berth_os_pages_count(address, 1, write, &usable), BERTH_OK);
    return usable > 0;
}

static void sessions_hold_one_read_only_copy_unless_told_not_to(void **state) {
    for (berth_sharing sharing = BERTH_SHARING_SESSION; sharing <= BERTH_SHARING_USER; sharing++) {
        sample_reset(state);
        bool shares = sharing != BERTH_SHARING_SESSION;
        sample *first = loaded(sample_create(0, sharing));
        sample *second = loaded(sample_create(0, sharing));
        assert_int_equal(*sample_packs, (shares ? 1 : 2) * SAMPLE_WEIGHTS);
        assert_int_equal(second->weights.stats.found_bytes,
                         shares ? first->weights.stats.packed_bytes : 0);
        const void *address = second->packed[SAMPLE_LARGE];
        assert_int_equal(address == first->packed[SAMPLE_LARGE], shares);
        assert_true(is_mapped(address, false) && !is_mapped(address, true));

        sample_free(first);
        assert_true(sample_is_right(second));
        sample_free(second);
        assert_false(is_mapped(address, false));
    }
}

/* The expected digest is what Python's hashlib gives for sha256(bytes(32) + sha256(b"abc")). */
static void keys_are_made_with_sha256(void **state) {
    (void)state;
    berth_digest key = {0};
    assert_int_equal(berth_digest_extend(&key, "abc", 3), BERTH_OK);
    assert_memory_equal(key.bytes,
                        "\x58\x9f\x9f\xfe\xd4\xc4\x77\x96\x6b\xfb\x8d\x41\xf3\x78\x95\xb0"
                        "\x8c\x69\x04\x7d\xf8\xf9\x11\xd6\xf3\xb5\x7f\xbe\x08\xfa\xee\x8d",
                        sizeof key.bytes);
}

static void another_recipe_is_packed_anew(void **state) {
    (void)state;
    sample *first = loaded(sample_create(0, BERTH_SHARING_USER));
    sample *second = sample_create(0, BERTH_SHARING_USER);
    second->recipe++;
    loaded(second);
    assert_int_equal(second->weights.stats.found_bytes, 0);
    sample_free(first);
    sample_free(second);
}

static void models_that_differ_in_one_byte_share_only_the_rest(void **state) {
    (void)state;
    sample *first = loaded(sample_create(0, BERTH_SHARING_USER));
    sample *second = sample_create(0, BERTH_SHARING_USER);
    ((uint8_t *)second->list[1].sources[0].data)[second->list[1].sources[0].bytes - 1]++;
    loaded(second);
    assert_ptr_not_equal(first->packed[1], second->packed[1]);
    assert_ptr_equal(first->packed[SAMPLE_LARGE], second->packed[SAMPLE_LARGE]);
    sample_free(first);
    sample_free(second);
}

static void every_source_is_part_of_the_key(void **state) {
    (void)state;
    sample *first = sample_create(0, BERTH_SHARING_USER);
    sample *second = sample_create(0, BERTH_SHARING_USER);
    first->list[1].sources[BERTH_WEIGHT_SOURCES - 1] = (berth_weight_source){"scale", 5};
    second->list[1].sources[BERTH_WEIGHT_SOURCES - 1] = (berth_weight_source){"scalE", 5};
    assert_ptr_not_equal(loaded(first)->packed[1], loaded(second)->packed[1]);
    sample_free(first);
    sample_free(second);
}

static berth_status refuse(const berth_weight *weight, void *packed) {
    (void)weight;
    (void)packed;
    return BERTH_NO_MEMORY();
}

static void a_failed_packing_leaves_nothing_to_find(void **state) {
    (void)state;
    sample *failing = sample_create(0, BERTH_SHARING_USER);
    failing->list[SAMPLE_LARGE].pack = refuse;
    assert_int_equal(
        berth_weights_load(failing->list, SAMPLE_WEIGHTS, &failing->options, &failing->weights),
        BERTH_OUT_OF_MEMORY);
    sample *next = loaded(sample_create(0, BERTH_SHARING_USER));
    assert_string_equal(next->weights.stats.warning, "");
    sample_free(failing);
    sample_free(next);
}

static berth_status upload(void *buffers, const void *bytes, size_t size, void **address) {
    ++*(int *)buffers;
    assert_int_equal(posix_memalign(address, BERTH_WEIGHT_ALIGNMENT, size), 0);
    memcpy(*address, bytes, size);
    return BERTH_OK;
}

static void discard(void *buffers, void *address) {
    --*(int *)buffers;
    free(address);
}

static void each_device_holds_one_copy(void **state) {
    (void)state;
    enum { DEVICES = 2, SESSIONS = 4 };
    int buffers[DEVICES] = {0};
    sample *sessions[SESSIONS];
    for (int i = 0; i < SESSIONS; i++) {
        sessions[i] = sample_create(0, BERTH_SHARING_USER);
        sessions[i]->options.device = (berth_weight_device){&buffers[i % DEVICES], upload, discard};
        loaded(sessions[i]);
    }
    assert_memory_equal(buffers, ((int[]){SAMPLE_GROUPS, SAMPLE_GROUPS}), sizeof buffers);
    for (int i = 0; i < SESSIONS; i++)
        sample_free(sessions[i]);
    assert_memory_equal(buffers, ((int[]){0, 0}), sizeof buffers);
}

static void *load_on_thread(void *model) {
    return sample_load(model) ? model : NULL;
}

static void threads_that_start_together_pack_once(void **state) {
    (void)state;
    enum { THREADS = 4 };
    pthread_t threads[THREADS];
    void *models[THREADS];
    for (int i = 0; i < THREADS; i++) {
        sample *model = sample_create(0, BERTH_SHARING_PROCESS);
        assert_int_equal(pthread_create(&threads[i], NULL, load_on_thread, model), 0);
    }
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], &models[i]);
    assert_int_equal(*sample_packs, SAMPLE_WEIGHTS);
    for (int i = 0; i < THREADS; i++) {
        assert_non_null(models[i]);
        sample_free(models[i]);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sessions_hold_one_read_only_copy_unless_told_not_to),
        cmocka_unit_test(keys_are_made_with_sha256),
        cmocka_unit_test_setup(another_recipe_is_packed_anew, sample_reset),
        cmocka_unit_test_setup(models_that_differ_in_one_byte_share_only_the_rest, sample_reset),
        cmocka_unit_test_setup(every_source_is_part_of_the_key, sample_reset),
        cmocka_unit_test_setup(a_failed_packing_leaves_nothing_to_find, sample_reset),
        cmocka_unit_test_setup(each_device_holds_one_copy, sample_reset),
        cmocka_unit_test_setup(threads_that_start_together_pack_once, sample_reset),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

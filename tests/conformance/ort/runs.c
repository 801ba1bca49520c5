/* Models on imported memory, with Run waiting for its own work. */
#include "conformance/ort/suite.h"

#include <pthread.h>

enum { SIZE = 1 << 18, OUTPUT = SIZE / 2 };

static OrtSession *session, *reference;

static int open_sessions(void **state) {
    (void)state;
    session = make_session(&all_ours, ep_device);
    reference = make_session(&all_ours, NULL);
    return 0;
}

static int close_sessions(void **state) {
    (void)state;
    ort->ReleaseSession(session);
    ort->ReleaseSession(reference);
    return 0;
}

/* The address is in a mapping of the producer's pages if a write through theirs shows there. */
static void assert_same_byte(char *producers, const void *address) {
    for (int round = 0; round < 2; round++) {
        ++*producers;
        assert_int_equal(*(const volatile char *)address, *producers);
    }
}

TEST(the_kernels_read_and_write_the_producers_pages) {
    shared_memory shared = share_memory(SIZE);
    /* Aligned to a float and no more. */
    OrtValue *x = make_input(shared.handle, 4, 1);
    OrtValue *y = make_output(shared.handle, OUTPUT + 4, 1);
    fill_frame(shared.data + 4, 1, 1);
    (void)take_seen_addresses();
    uint64_t copied = plugin_copied_bytes();
    assert_ort(run_model(session, NULL, x, y));
    assert_int_equal(plugin_copied_bytes() - copied, 0);
    assert_result(reference, "y", 1, 1, shared.data + OUTPUT + 4);
    seen_addresses seen = take_seen_addresses();
    assert_ptr_equal(seen.first_input, data_of(x));
    assert_ptr_equal(seen.last_output, data_of(y));
    assert_same_byte(shared.data + 4, seen.first_input);
    assert_same_byte(shared.data + OUTPUT + 4, seen.last_output);
    ort->ReleaseValue(x);
    ort->ReleaseValue(y);
    release_shared_memory(shared);
}

TEST(the_session_names_our_device_for_its_outputs) {
    const char *name = ort->GetKeyValue(ort->EpDevice_EpMetadata(ep_device), "device");
    const OrtEpDevice *found[2] = {NULL, NULL};
    assert_ort(ort->SessionGetEpDeviceForOutputs(session, &found[0], 1));
    assert_ort(ort->SessionGetEpDeviceForInputs(session, &found[1], 1));
    assert_ptr_equal(found[0], found[1]);
    assert_string_equal(ort->EpDevice_EpName(found[0]), ort->EpDevice_EpName(ep_device));
    if (!on_gpu || strstr(name, ":0")) {
        assert_ptr_equal(found[0], ep_device);
        return;
    }
    /* ONNX Runtime takes the first device with the provider's name. The memory tells them apart. */
    const OrtMemoryInfo *place = NULL;
    int different = 1;
    assert_ort(ort->SessionGetMemoryInfoForOutputs(session, &place, 1));
    assert_ort(ort->CompareMemoryInfo(
        place, ort->EpDevice_MemoryInfo(ep_device, OrtDeviceMemoryType_DEFAULT), &different));
    assert_int_equal(different, 0);
}

TEST(batches_of_any_size_are_views_on_one_import) {
    shared_memory shared = share_memory(SIZE);
    const int64_t batches[] = {1, 7, 3};
    for (size_t i = 0; i < COUNT_OF(batches); i++) {
        OrtValue *x = make_input(shared.handle, 0, batches[i]);
        OrtValue *y = make_output(shared.handle, OUTPUT, batches[i]);
        fill_frame(shared.data, i, batches[i]);
        assert_ort(run_model(session, NULL, x, y));
        assert_result(reference, "y", i, batches[i], shared.data + OUTPUT);
        ort->ReleaseValue(x);
        ort->ReleaseValue(y);
    }
    release_shared_memory(shared);
}

TEST(an_output_that_is_too_small_is_left_intact) {
    shared_memory shared = share_memory(SIZE);
    OrtValue *x = make_input(shared.handle, 0, 3);
    OrtValue *y = make_output(shared.handle, OUTPUT + 64, 2);
    fill_frame(shared.data, 1, 3);
    assert_ort_fails(run_model(session, NULL, x, y), ANY_CODE, "shape");
    static const char zeros[SIZE - OUTPUT];
    assert_memory_equal(shared.data + OUTPUT, zeros, sizeof zeros);
    ort->ReleaseValue(x);
    ort->ReleaseValue(y);
    release_shared_memory(shared);
}

TEST(an_input_only_fd_is_refused_as_an_output) {
    shared_memory shared = share_memory(SIZE);
    berth_handle fd = -1;
    assert_ok(berth_memory_export(shared.memory, BERTH_MEMORY_RAW_FD, &fd));
    int read_only = reopen((int)fd, O_RDONLY);
    OrtExternalMemoryHandle *handle = NULL;
    assert_ort(import_memory(BERTH_ORT_MEMORY_INPUT_FD, BERTH_ORT_FD(read_only), SIZE, 0, &handle));
    OrtValue *x = make_input(handle, 0, 1);
    OrtValue *bad = make_output(handle, OUTPUT, 1);
    OrtValue *good = make_output(shared.handle, OUTPUT, 1);
    fill_frame(shared.data, 1, 1);
    assert_ort_fails(run_model(session, NULL, x, bad), ANY_CODE, "read-only");
    assert_ort(run_model(session, NULL, x, good));
    assert_result(reference, "y", 1, 1, shared.data + OUTPUT);
    ort->ReleaseValue(x);
    ort->ReleaseValue(bad);
    ort->ReleaseValue(good);
    interop->ReleaseExternalMemoryHandle(handle);
    assert_int_equal(close_handle((int)fd) | close_handle(read_only), 0);
    release_shared_memory(shared);
}

TEST(so_it_is_where_onnx_runtime_makes_the_output) {
    static const model_spec model = {
        .nodes = {{"Conv", {"x", "w"}, "a"}, {"Conv", {"a", "v"}, "b"}, {"Atan", {"b"}, "y"}},
        .outputs = {"y"}};
    if (!has_fork)
        skip_because("Wine does not show which pages of a view have been copied");
    OrtSession *mixed = make_session(&model, ep_device);
    OrtSession *plain = make_session(&model, NULL);
    shared_memory shared = share_memory(SIZE);
    berth_handle fd = -1;
    assert_ok(berth_memory_export(shared.memory, BERTH_MEMORY_RAW_FD, &fd));
    OrtExternalMemoryHandle *handle = NULL;
    assert_ort(import_memory(BERTH_ORT_MEMORY_INPUT_FD, BERTH_ORT_FD(fd), SIZE, 0, &handle));
    OrtValue *x = make_input(handle, 0, 1);
    OrtValue *bad = make_output(handle, 0, 1);
    OrtValue *good = make_output(shared.handle, OUTPUT, 1);
    for (uint64_t frame = 1; frame <= 4; frame += 2) {
        float before[IMAGE_FLOATS];
        fill_frame(before, frame, 1);
        memcpy(shared.data, before, sizeof before);
        assert_ort_fails(run_model(mixed, NULL, x, bad), ANY_CODE, "read-only");
        assert_memory_equal(shared.data, before, sizeof before);
        fill_frame(shared.data, frame + 1, 1);
        assert_ort(run_model(mixed, NULL, x, good));
        assert_result(plain, "y", frame + 1, 1, shared.data + OUTPUT);
    }
    ort->ReleaseValue(x);
    ort->ReleaseValue(bad);
    ort->ReleaseValue(good);
    interop->ReleaseExternalMemoryHandle(handle);
    berth_handle_close(fd);
    release_shared_memory(shared);
    ort->ReleaseSession(mixed);
    ort->ReleaseSession(plain);
}

TEST(an_output_may_lie_on_the_input) {
    enum { BATCH = 400, BYTES = BATCH * IMAGE_FLOATS * sizeof(float) };
    shared_memory shared = share_memory(2 * (size_t)BYTES);
    /* So large a batch goes in bands, and its end is read after the first results are written. */
    const int64_t batch = on_gpu ? 2 : BATCH;
    const size_t size = (size_t)batch * IMAGE_FLOATS * sizeof(float);
    for (size_t offset = 0; offset < size; offset += size / 4 * 3) {
        OrtValue *x = make_input(shared.handle, 0, batch);
        OrtValue *y = make_output(shared.handle, offset, batch);
        fill_frame(shared.data, 1, batch);
        uint64_t copied = plugin_copied_bytes();
        assert_ort(run_model(session, NULL, x, y));
        assert_int_equal(plugin_copied_bytes() - copied, on_gpu ? 0 : size);
        assert_result(reference, "y", 1, batch, shared.data + offset);
        ort->ReleaseValue(x);
        ort->ReleaseValue(y);
    }
    release_shared_memory(shared);
}

TEST(a_host_allocation_is_used_in_place) {
    if (on_gpu)
        skip_because("a GPU takes no host pointer");
    char *pages = make_pages(SIZE);
    OrtExternalMemoryHandle *handle = NULL;
    assert_ort(import_memory(BERTH_ORT_MEMORY_HOST_ALLOCATION, pages, SIZE, 0, &handle));
    OrtValue *x = make_input(handle, 0, 2);
    OrtValue *y = make_output(handle, OUTPUT, 2);
    fill_frame(pages, 1, 2);
    (void)take_seen_addresses();
    assert_ort(run_model(session, NULL, x, y));
    assert_ptr_equal(take_seen_addresses().first_input, pages);
    assert_result(reference, "y", 1, 2, pages + OUTPUT);
    ort->ReleaseValue(x);
    ort->ReleaseValue(y);
    interop->ReleaseExternalMemoryHandle(handle);
    free_pages(pages, SIZE);
}

TEST(any_level_of_an_image_can_be_the_input) {
    shared_memory shared = share_memory(SIZE);
    berth_plane_layout layouts[] = {{0, 256, 0}, {65536, 80, 0}};
    berth_image_desc desc = {.struct_size = sizeof desc,
                             .format = BERTH_FORMAT_R32F,
                             .width = 2 * SIDE,
                             .height = 2 * SIDE,
                             .layers = CHANNELS,
                             .levels = 2};
    float frame[IMAGE_FLOATS];
    for (uint64_t padded = 0; padded <= 1; padded++) {
        desc.layouts = padded ? layouts : NULL;
        desc.layout_count = padded * COUNT_OF(layouts);
        berth_image *image = NULL;
        berth_plane level = {.struct_size = sizeof level};
        assert_ok(berth_image_map(shared.memory, &desc, &image));
        assert_ok(berth_image_plane(image, 1, 0, &level));
        assert_int_equal(level.dense, !padded);
        memset(shared.data, 0xff, SIZE);
        fill_frame(frame, padded, 1);
        for (size_t row = 0; row < (size_t)CHANNELS * SIDE; row++)
            memcpy((char *)level.data + row * level.row_pitch, frame + row * SIDE,
                   SIDE * sizeof *frame);
        berth_image_tensor_desc packed = {.struct_size = sizeof packed,
                                          .level = 1,
                                          .memory = shared.memory,
                                          .offset = 3 * SIZE / 4};
        if (padded)
            assert_ok(berth_image_to_tensor(image, &packed, NULL));
        OrtValue *x = make_input(shared.handle, padded ? packed.offset : level.offset, 1);
        OrtValue *y = make_output(shared.handle, OUTPUT, 1);
        assert_ort(run_model(session, NULL, x, y));
        assert_result(reference, "y", padded, 1, shared.data + OUTPUT);
        ort->ReleaseValue(x);
        ort->ReleaseValue(y);
        berth_image_release(image);
    }
    release_shared_memory(shared);
}

typedef struct caller {
    pthread_t thread;
    float input[IMAGE_FLOATS];
    OrtValue *x, *y;
    OrtStatus *status;
} caller;

enum { CALLS = 50 };

static void *call_often(void *argument) {
    caller *self = argument;
    for (int i = 0; i < CALLS && !self->status; i++) {
        ort->ReleaseValue(self->y);
        self->y = NULL;
        self->status = ort->Run(session, NULL, (const char *[]){"x"}, (const OrtValue *[]){self->x},
                                1, (const char *[]){"y"}, 1, &self->y);
    }
    return NULL;
}

TEST(ordinary_tensors_work_from_several_threads_and_their_copies_are_counted) {
    caller callers[3] = {0};
    uint64_t copied = plugin_copied_bytes();
    for (size_t i = 0; i < COUNT_OF(callers); i++) {
        fill_frame(callers[i].input, i, 1);
        callers[i].x = make_host_tensor(callers[i].input, 1);
        require(pthread_create(&callers[i].thread, NULL, call_often, &callers[i]) == 0);
    }
    size_t moved = 0;
    for (size_t i = 0; i < COUNT_OF(callers); i++) {
        pthread_join(callers[i].thread, NULL);
        assert_ort(callers[i].status);
        assert_result(reference, "y", i, 1, data_of(callers[i].y));
        moved += CALLS * (size_of(callers[i].x) + size_of(callers[i].y));
        ort->ReleaseValue(callers[i].x);
        ort->ReleaseValue(callers[i].y);
    }
    assert_int_equal(plugin_copied_bytes() - copied, has_streams ? moved : 0);
}

static OrtStatus *try_option(const char *key, const char *value) {
    OrtSessionOptions *options = make_options(NULL);
    OrtSession *made = NULL;
    assert_ort(ort->SessionOptionsAppendExecutionProvider_V2(options, env, &ep_device, 1, &key,
                                                             &value, 1));
    OrtStatus *status = create_session(&all_ours, options, &made);
    ort->ReleaseSession(made);
    ort->ReleaseSessionOptions(options);
    return status;
}

TEST(a_bad_option_lists_the_good_ones) {
    assert_ort(try_option("precision", "fast"));
    assert_ort_fails(try_option("precision", "Fast"), ANY_CODE, "exact, fast");
    assert_ort_fails(try_option("fusion", ""), ANY_CODE, "on, off");
    assert_ort_fails(try_option("max_isa", "sse"), ANY_CODE, "avx2");
    assert_ort_fails(try_option("fuse", "on"), ANY_CODE, "is not one of: precision, ");
    bool has_threads = has_streams && !on_gpu;
    if (has_threads)
        assert_ort(try_option("threads", "3"));
    const char *const bad_counts[] = {"-1", "2x", "", "1025"};
    for (size_t i = 0; i < COUNT_OF(bad_counts); i++)
        assert_ort_fails(try_option("threads", bad_counts[i]), ANY_CODE,
                         has_threads ? "1 to 1024" : "is not one of");
}

int test_runs(void) {
    const struct CMUnitTest runs[] = {
        leak_checked(the_kernels_read_and_write_the_producers_pages),
        leak_checked(the_session_names_our_device_for_its_outputs),
        leak_checked(batches_of_any_size_are_views_on_one_import),
        leak_checked(an_output_that_is_too_small_is_left_intact),
        leak_checked(an_input_only_fd_is_refused_as_an_output),
        leak_checked(so_it_is_where_onnx_runtime_makes_the_output),
        leak_checked(an_output_may_lie_on_the_input),
        leak_checked(a_host_allocation_is_used_in_place),
        leak_checked(any_level_of_an_image_can_be_the_input),
        leak_checked(ordinary_tensors_work_from_several_threads_and_their_copies_are_counted),
        leak_checked(a_bad_option_lists_the_good_ones),
    };
    return cmocka_run_group_tests(runs, open_sessions, close_sessions);
}

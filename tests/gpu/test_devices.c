/* A GPU's own memory and its image kernels, on every GPU that is present, real or not. */
#include "frame/cases.h"
#include "gpu/support.h"

#include <fcntl.h>

static berth_device *device;

static berth_memory *create_on_gpu(size_t size) {
    berth_memory *memory = NULL;
    assert_ok(berth_memory_create(device, size, &memory));
    return memory;
}

static void copy(berth_memory *to, size_t to_offset, berth_memory *from, size_t size) {
    berth_stream *stream = make_stream(device);
    assert_ok(berth_stream_copy(stream, to, to_offset, from, 0, size));
    assert_ok(berth_stream_synchronize(stream, PATIENCE));
    berth_stream_release(stream);
}

TEST(created_memory_is_zeroed_and_an_import_of_its_export_is_the_same_memory) {
    enum { SIZE = 5000 };
    static const char zeros[SIZE];
    if (!berth_device_exports_memory(device, BERTH_MEMORY_OPAQUE_FD))
        skip_because("this GPU exports no memory");
    berth_memory *created = create_on_gpu(SIZE);
    berth_memory *host = make_memory(device, SIZE);
    berth_memory *imported = NULL;
    berth_handle fd = -1;
    assert_ok(berth_memory_export(created, BERTH_MEMORY_OPAQUE_FD, &fd));
    assert_int_equal(fcntl((int)fd, F_GETFD), FD_CLOEXEC);
    assert_ok(import_fd(device, BERTH_MEMORY_OPAQUE_FD, fd, SIZE, 0, &imported));
    assert_int_equal(close((int)fd), 0);
    memset(berth_memory_data(host), 1, SIZE);
    copy(host, 0, imported, SIZE);
    assert_memory_equal(berth_memory_data(host), zeros, SIZE);
    memcpy(berth_memory_data(host), "shared", 7);
    copy(created, 0, host, 7);
    berth_memory_release(created);
    copy(host, 100, imported, 7);
    assert_string_equal((char *)berth_memory_data(host) + 100, "shared");
    assert_fails(berth_memory_export(imported, BERTH_MEMORY_OPAQUE_FD, &fd), BERTH_UNSUPPORTED,
                 "only memory that it has created");
    berth_memory_release(imported);
    berth_memory_release(host);
}

TEST(too_much_memory_is_refused) {
    berth_memory *memory = NULL;
    assert_int_not_equal(berth_memory_create(device, (size_t)1 << 44, &memory), BERTH_OK);
    check_message(berth_last_error(), berth_device_name(device), __FILE__, __LINE__);
    berth_memory_release(create_on_gpu(1));
}

TEST(a_copy_may_overlap_itself) {
    berth_memory *memory = make_memory(device, 16);
    memcpy(berth_memory_data(memory), "abcdef", 7);
    copy(memory, 2, memory, 7);
    assert_string_equal(berth_memory_data(memory), "ababcdef");
    berth_memory_release(memory);
}

TEST(frames_match_the_reference) {
    berth_stream *stream = make_stream(device);
    for (unsigned seed = 0; seed < 60; seed++) {
        frame_case test;
        frame_case_make(seed, false, &test);
        berth_memory *source = make_memory(device, test.frame_size);
        berth_memory *frame = create_on_gpu(test.frame_size);
        berth_memory *tensor = make_memory(device, test.tensor_size);
        berth_image *image = NULL;
        frame_case_fill(&test, berth_memory_data(source));
        copy(frame, 0, source, test.frame_size);
        assert_ok(berth_image_map(frame, &test.image, &image));
        assert_ok(berth_frame_to_tensor(image, &test.desc, tensor, 0, seed % 2 ? stream : NULL));
        berth_image_release(image);
        berth_memory_release(frame);
        assert_ok(berth_stream_synchronize(stream, PATIENCE));
        double error =
            frame_case_error(&test, berth_memory_data(source), berth_memory_data(tensor));
        if (!(error < 0.05))
            fail_msg("seed %u is off by %g", seed, error);
        berth_memory_release(source);
        berth_memory_release(tensor);
    }
    berth_stream_release(stream);
}

TEST(each_crop_of_a_batch_matches_the_reference) {
    enum { COUNT = 19 };
    for (unsigned seed = 0; seed < 6; seed++) {
        frame_case test;
        frame_case_make(seed, false, &test);
        test.desc.filter = BERTH_FILTER_BILINEAR;
        berth_rectangle crops[COUNT];
        for (int i = 0; i < COUNT; i++)
            crops[i] = (berth_rectangle){i - 5, 3 - i, 1 + test.image.width * i / 9, 2 + i};
        berth_memory *frame = make_memory(device, test.frame_size);
        berth_memory *batch = make_memory(device, COUNT * test.tensor_size);
        berth_image *image = NULL;
        frame_case_fill(&test, berth_memory_data(frame));
        assert_ok(berth_image_map(frame, &test.image, &image));
        assert_ok(berth_frame_crops_to_tensor(image, &test.desc, crops, COUNT, batch, 0, NULL));
        for (size_t i = 0; i < COUNT; i++) {
            test.desc.crop = crops[i];
            const char *picture = (char *)berth_memory_data(batch) + i * test.tensor_size;
            assert_true(frame_case_error(&test, berth_memory_data(frame), picture) < 0.05);
        }
        berth_image_release(image);
        berth_memory_release(frame);
        berth_memory_release(batch);
    }
}

TEST(written_frames_match_the_reference) {
    berth_stream *stream = make_stream(device);
    for (unsigned seed = 0; seed < 60; seed++) {
        frame_case test;
        frame_case_make(seed, true, &test);
        berth_memory *frame = make_memory(device, test.frame_size);
        berth_memory *tensor = make_memory(device, test.tensor_size);
        berth_image *image = NULL;
        frame_case_fill(&test, berth_memory_data(frame));
        frame_case_fill_tensor(&test, berth_memory_data(tensor));
        double *expected =
            frame_case_expect_written(&test, berth_memory_data(frame), berth_memory_data(tensor));
        assert_ok(berth_image_map(frame, &test.image, &image));
        assert_ok(berth_frame_from_tensor(image, &test.desc, tensor, 0, seed % 2 ? stream : NULL));
        berth_image_release(image);
        berth_memory_release(tensor);
        assert_ok(berth_stream_synchronize(stream, PATIENCE));
        double error = frame_case_written_error(&test, expected, berth_memory_data(frame));
        free(expected);
        if (!(error < 0.05))
            fail_msg("seed %u is off by %g", seed, error);
        berth_memory_release(frame);
    }
    berth_stream_release(stream);
}

TEST(each_id_finds_the_device) {
    for (berth_device_id_kind kind = 0; kind < BERTH_DEVICE_MODEL; kind++)
        if (kind != BERTH_DEVICE_LUID || berth_device_id(device, kind))
            assert_ptr_equal(device_named(berth_device_id(device, kind)), device);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(too_much_memory_is_refused), /* first: the driver opens files of its own */
        leak_checked(created_memory_is_zeroed_and_an_import_of_its_export_is_the_same_memory),
        leak_checked(a_copy_may_overlap_itself),
        leak_checked(frames_match_the_reference),
        leak_checked(each_crop_of_a_batch_matches_the_reference),
        leak_checked(written_frames_match_the_reference),
        leak_checked(each_id_finds_the_device),
    };
    int failures = 0;
    int gpus = 0;
    for (size_t i = 0; berth_device_list(i); i++) {
        device = device_named(berth_device_list(i));
        if (!is_gpu(device))
            continue;
        print_message("device %s\n", berth_device_name(device));
        failures += cmocka_run_group_tests(tests, NULL, NULL);
        gpus++;
    }
    return failures != 0 || gpus == 0;
}

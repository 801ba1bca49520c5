/* What reaches a driver, who owns each handle, and what a failure leaves behind. On the stand-ins,
 * which abort where one of a driver's rules is broken. */
#include "gpu/support.h"

enum { SIZE = 1 << 16 };

static berth_device *device;
static standin_control *driver;

TEST(sixty_four_large_imports_are_each_mapped_and_freed_once) {
    berth_memory *imports[64];
    foreign object = make_foreign(STANDIN_MEMORY, (size_t)64 << 20);
    for (size_t i = 0; i < COUNT_OF(imports); i++)
        assert_ok(
            import_fd(device, BERTH_MEMORY_OPAQUE_NATIVE, object.fd, object.size, 0, &imports[i]));
    assert_int_equal(driver->mapped_buffers, 64);
    assert_int_not_equal(driver->memory.handle.fd, object.fd);
    for (size_t i = 0; i < COUNT_OF(imports); i++)
        berth_memory_release(imports[i]);
    assert_int_equal(driver->mapped_buffers, 0);
    release_foreign(object);
}

TEST(a_bad_import_leaves_the_callers_fd_alone) {
    const berth_memory_type type = BERTH_MEMORY_OPAQUE_NATIVE;
    foreign object = make_foreign(STANDIN_MEMORY, SIZE);
    int plain = make_file(SIZE);
    berth_memory *memory = NULL;
    assert_fails(import_fd(device, type, plain, SIZE, 0, &memory), BERTH_INVALID_ARGUMENT,
                 is_hip(device) && !ON_WINDOWS ? "not a dma-buf" : "raw fd");
    assert_fails(import_fd(device, type, object.fd, SIZE + 1, 0, &memory), BERTH_INVALID_ARGUMENT,
                 "size");
    assert_fails(import_fd(device, type, -1, SIZE, 0, &memory), BERTH_INVALID_ARGUMENT,
                 "not an open");
    if (!is_hip(device) || ON_WINDOWS)
        assert_fails(import_fd(device, type, object.fd, 0, 0, &memory), BERTH_INVALID_ARGUMENT,
                     "size is 0");
    assert_int_equal(close_handle(plain), 0);
    release_foreign(object);
}

/* On Windows no GPU exports its memory, so the two are one. */
static berth_status import_again(berth_memory *memory, berth_memory **again) {
    if (ON_WINDOWS) {
        berth_memory_retain(*again = memory);
        return BERTH_OK;
    }
    berth_handle exported = -1;
    BERTH_TRY(berth_memory_export(memory, BERTH_MEMORY_OPAQUE_FD, &exported));
    berth_status status = import_fd(device, BERTH_MEMORY_OPAQUE_FD, exported, SIZE, 0, again);
    berth_handle_close(exported);
    return status;
}

/* Every call of libberth's that reaches the driver, until one fails. */
static berth_status use_everything(foreign pixels, foreign timeline, berth_memory **memories,
                                   berth_semaphore **semaphore, berth_stream **stream,
                                   berth_image **image) {
    BERTH_TRY(berth_stream_create(device, stream));
    BERTH_TRY(berth_memory_create(device, SIZE, &memories[0]));
    BERTH_TRY(import_again(memories[0], &memories[1]));
    BERTH_TRY(import_fd(device, BERTH_MEMORY_OPAQUE_NATIVE, pixels.fd, SIZE, 0, &memories[2]));
    BERTH_TRY(import_fd(device, BERTH_MEMORY_RAW_FD, pixels.fd, SIZE, 0, &memories[3]));
    berth_image_desc desc = {sizeof desc, BERTH_FORMAT_R8, 4, 4,
                             .flags = is_hip(device) ? 0 : BERTH_IMAGE_TILED};
    BERTH_TRY(berth_image_map(memories[2], &desc, image));
    if (!is_hip(device)) {
        BERTH_TRY(
            import_semaphore(device, BERTH_SEMAPHORE_TIMELINE_NATIVE, timeline.fd, semaphore));
        BERTH_TRY(queue_wait(*stream, *semaphore, 0));
    }
    berth_image_tensor_desc tensor = {sizeof tensor, .memory = memories[0]};
    BERTH_TRY(berth_image_to_tensor(*image, &tensor, *stream));
    BERTH_TRY(berth_stream_copy(*stream, memories[3], 1024, memories[1], 0, 64));
    if (*semaphore)
        BERTH_TRY(queue_signal(*stream, *semaphore, 1));
    return berth_stream_synchronize(*stream, PATIENCE);
}

TEST(each_driver_call_fails_in_turn_and_nothing_is_leaked_or_announced) {
    long objects = driver->live_objects;
    long failures = 0;
    for (bool injected = true; injected; failures++) {
        foreign pixels = make_foreign(STANDIN_MEMORY, SIZE);
        foreign timeline = make_foreign(STANDIN_SEMAPHORE, sizeof(uint64_t));
        berth_memory *memories[4] = {0};
        berth_semaphore *semaphore = NULL;
        berth_stream *stream = NULL;
        berth_image *image = NULL;
        memset(pixels.bytes, 7, 16);
        driver->failure_countdown = failures + 1;
        berth_status status =
            use_everything(pixels, timeline, memories, &semaphore, &stream, &image);
        injected = driver->failure_countdown == 0;
        driver->failure_countdown = 0;
        if (!injected)
            assert_ok(status);
        if (status == BERTH_OK || *state_of(timeline) != 0)
            assert_true(((float *)pixels.bytes)[256 + 15] == 7);
        berth_stream_release(stream);
        berth_image_release(image);
        berth_semaphore_release(semaphore);
        for (size_t i = 0; i < COUNT_OF(memories); i++)
            berth_memory_release(memories[i]);
        release_foreign(pixels);
        release_foreign(timeline);
        assert_int_equal(driver->live_objects, objects);
    }
    assert_true(failures > 15);
}

TEST(a_tiled_image_is_read_level_by_level) {
    foreign object = make_foreign(STANDIN_MEMORY, SIZE);
    berth_memory *memory = NULL;
    berth_image *image = NULL;
    assert_ok(import_fd(device, BERTH_MEMORY_OPAQUE_NATIVE, object.fd, SIZE, 0, &memory));
    berth_image_desc desc = {sizeof desc,
                             BERTH_FORMAT_RG8,
                             6,
                             4,
                             .layers = 2,
                             .levels = 2,
                             .offset = 512,
                             .flags = BERTH_IMAGE_TILED | BERTH_IMAGE_COLOR_ATTACHMENT};
    berth_status status = berth_image_map(memory, &desc, &image);
    berth_memory_release(memory);
    if (is_hip(device)) {
        assert_fails(status, BERTH_UNSUPPORTED, "row by row");
        release_foreign(object);
        return;
    }
    assert_non_null(berth_image_tiles(image));
    assert_int_equal(driver->mipmap.flags, BERTH_CUDA_LAYERED | BERTH_CUDA_COLOR_ATTACHMENT);
    /* Level 1 is two layers of two rows of six bytes. The stand-in's rows lie bottom up. */
    for (int i = 0; i < 24; i++)
        ((uint8_t *)object.bytes)[512 + 96 + i / 12 * 12 + (1 - i / 6 % 2) * 6 + i % 6] =
            (uint8_t)i;
    berth_image_tensor_desc tensor = {sizeof tensor, .level = 1, .layout = BERTH_NHWC,
                                      .memory = make_memory(device, 24 * sizeof(float))};
    assert_ok(berth_image_to_tensor(image, &tensor, NULL));
    for (int i = 0; i < 24; i++)
        assert_true(((float *)berth_memory_data(tensor.memory))[i] == (float)i);
    berth_image_release(image);
    assert_fails(berth_image_map(tensor.memory,
                                 &(berth_image_desc){sizeof desc, BERTH_FORMAT_R8, 1, 1,
                                                     .flags = BERTH_IMAGE_TILED},
                                 &image),
                 BERTH_INVALID_ARGUMENT, "graphics API");
    berth_memory_release(tensor.memory);
    release_foreign(object);
}

TEST(a_tiled_frame_is_converted) {
    foreign object = make_foreign(STANDIN_MEMORY, SIZE);
    berth_memory *memory = NULL;
    berth_image *image = NULL;
    memcpy(object.bytes, (uint8_t[]){0, 0, 255, 9, 255, 0, 0, 9}, 8);
    assert_ok(import_fd(device, BERTH_MEMORY_OPAQUE_NATIVE, object.fd, SIZE, 0, &memory));
    berth_image_desc desc = {sizeof desc, BERTH_FORMAT_RGBA8, 1, 2, .flags = BERTH_IMAGE_TILED};
    assert_ok(berth_image_map(memory, &desc, &image));
    berth_frame_desc frame = {.struct_size = sizeof frame, .width = 1, .height = 2};
    assert_ok(berth_frame_to_tensor(image, &frame, memory, 1024, NULL));
    const float red_above_blue[] = {1, 0, 0, 0, 0, 1};
    for (size_t i = 0; i < COUNT_OF(red_above_blue); i++)
        assert_float_equal(((float *)object.bytes)[256 + i], red_above_blue[i], 1e-6);
    berth_image_release(image);
    berth_memory_release(memory);
    release_foreign(object);
}

TEST(abilities_follow_the_hardware) {
    berth_device *small = device_named("cuda:1");
    berth_device *amd = device_named("hip:0");
    assert_int_equal(berth_device_imports_memory(small, BERTH_MEMORY_NVSCIBUF), !ON_WINDOWS);
    assert_false(berth_device_imports_memory(device, BERTH_MEMORY_NVSCIBUF));
    assert_false(berth_device_imports_memory(device, BERTH_MEMORY_DMA_BUF));
    assert_int_equal(berth_device_imports_memory(amd, BERTH_MEMORY_DMA_BUF), !ON_WINDOWS);
    assert_int_equal(berth_device_imports_memory(device, BERTH_MEMORY_D3D12_HEAP), ON_WINDOWS);
    assert_false(berth_device_imports_memory(small, BERTH_MEMORY_D3D12_HEAP)); /* it has no LUID */
    assert_false(berth_device_exports_memory(small, BERTH_MEMORY_OPAQUE_NATIVE));
    assert_ptr_equal(device_named("pci:0000:fa:00.0"), small);
    /* Vulkan's, which on Linux spells the PCI address 0000:f9:00.0. */
    assert_ptr_equal(device_named(ON_WINDOWS ? "uuid:10a1a2a3-a4a5-a6a7-a8a9-aaabacadaeaf"
                                             : "uuid:00000000-f900-0000-0000-000000000000"),
                     amd);
    if (!ON_WINDOWS)
        assert_string_equal(berth_device_id(device_named("pci:0012:f8:1c.3"), BERTH_DEVICE_UUID),
                            "uuid:12000000-f800-0000-1c00-000003000000");
    assert_ptr_equal(device_named("luid:bcbcbcbcbcbcbcbc"), device);
    assert_ptr_equal(device_named("luid:a1a2a3a4a5a6a7a8"), amd);
    assert_null(berth_device_id(device_named("hip:1"), BERTH_DEVICE_LUID));
    /* The stand-in for HIP aborts if it is offered one. */
    foreign timeline = make_foreign(STANDIN_SEMAPHORE, sizeof(uint64_t));
    berth_semaphore *semaphore = NULL;
    assert_int_not_equal(
        import_semaphore(amd, BERTH_SEMAPHORE_TIMELINE_NATIVE, timeline.fd, &semaphore), BERTH_OK);
    release_foreign(timeline);
}

TEST(only_a_dedicated_allocation_is_announced_as_one) {
    foreign vulkan = make_foreign(STANDIN_MEMORY, SIZE);
    for (uint32_t flags = 0; flags <= BERTH_MEMORY_DEDICATED; flags += BERTH_MEMORY_DEDICATED) {
        berth_memory *memory = NULL;
        assert_ok(import_fd(device, BERTH_MEMORY_OPAQUE_NATIVE, vulkan.fd, SIZE, flags, &memory));
        assert_int_equal(driver->memory.flags, flags != 0);
        berth_memory_release(memory);
    }
    release_foreign(vulkan);
}

/* tests/windows/test_gpu.c does the same for the types of Windows. */
TEST(nvsci_objects_and_fences_reach_the_driver_as_pointers) {
    if (ON_WINDOWS)
        skip_because("NvSci is for Linux on a Jetson");
    berth_device *jetson = device_named("cuda:1");
    static char object;
    berth_memory *memory = NULL;
    berth_memory_desc buffer = {sizeof buffer, BERTH_MEMORY_NVSCIBUF, .size = SIZE};
    assert_fails(berth_memory_import(jetson, &buffer, &memory), BERTH_INVALID_ARGUMENT, "pointer");
    buffer.pointer = &object;
    assert_ok(berth_memory_import(jetson, &buffer, &memory));
    berth_memory_release(memory);
    assert_int_equal(driver->memory.type, 8);
    assert_int_equal(driver->memory.flags, 0);
    assert_ptr_equal(driver->memory.handle.object, &object);

    berth_stream *stream = make_stream(jetson);
    berth_semaphore *semaphore = NULL;
    berth_semaphore_desc sync = {sizeof sync, BERTH_SEMAPHORE_NVSCISYNC, .pointer = &object};
    assert_ok(berth_semaphore_import(jetson, &sync, &semaphore));
    assert_int_equal(driver->semaphore.type, 6);
    assert_ptr_equal(driver->semaphore.handle.object, &object);
    assert_ok(queue_wait(stream, semaphore, 41));
    assert_ok(queue_signal(stream, semaphore, 42));
    berth_semaphore_release(semaphore);
    assert_ok(berth_stream_synchronize(stream, PATIENCE));
    assert_int_equal((uintptr_t)driver->wait.fence, 41);
    assert_int_equal((uintptr_t)driver->signal.fence, 42);
    assert_int_equal(driver->wait.value | driver->wait.key | driver->wait.timeout_ms, 0);
    berth_stream_release(stream);
}

/* What lasts as long as the device is made here, so that it counts as no leak. */
static void choose(const char *which) {
    device = device_named(which);
    driver = standin_of(device);
    berth_memory *memory = NULL;
    assert_ok(berth_memory_create(device, 1, &memory));
    berth_memory_release(memory);
}

int main(void) {
    const struct CMUnitTest both[] = {
        leak_checked(sixty_four_large_imports_are_each_mapped_and_freed_once),
        leak_checked(a_bad_import_leaves_the_callers_fd_alone),
        leak_checked(each_driver_call_fails_in_turn_and_nothing_is_leaked_or_announced),
        leak_checked(a_tiled_image_is_read_level_by_level),
    };
    const struct CMUnitTest cuda[] = {
        leak_checked(a_tiled_frame_is_converted),
        leak_checked(abilities_follow_the_hardware),
        leak_checked(only_a_dedicated_allocation_is_announced_as_one),
        leak_checked(nvsci_objects_and_fences_reach_the_driver_as_pointers),
    };
    choose("hip:0");
    int failures = cmocka_run_group_tests(both, NULL, NULL);
    choose("cuda:0");
    failures += cmocka_run_group_tests(both, NULL, NULL);
    return failures + cmocka_run_group_tests(cuda, NULL, NULL) != 0;
}

#include "conformance/suite.h"

enum { SIZE = 8192 };

void assert_same_pages(int fd, size_t file_offset, const berth_memory *memory) {
    char *data = berth_memory_data(memory);
    char seen = 0;
    write_at(fd, file_offset + 100, "a", 1);
    assert_int_equal(data[100], 'a');
    data[101] = 'b';
    read_at(fd, file_offset + 101, &seen, 1);
    assert_int_equal(seen, 'b');
}

void assert_refused(berth_handle handle, size_t size, uint32_t flags, const char *text) {
    berth_memory *memory = (berth_memory *)&handle;
    assert_fails(import_fd(device, BERTH_MEMORY_RAW_FD, handle, size, flags, &memory),
                 BERTH_INVALID_ARGUMENT, text);
    assert_null(memory);
}

TEST(created_memory_is_zeroed_shared_and_sealed) {
    berth_memory *memory = make_memory(device, SIZE);
    static const char zeros[SIZE];
    assert_int_equal(berth_memory_size(memory), SIZE);
    assert_memory_equal(berth_memory_data(memory), zeros, SIZE);
    berth_handle handle = -1;
    assert_ok(berth_memory_export(memory, BERTH_MEMORY_RAW_FD, &handle));
    assert_same_pages((int)handle, 0, memory);
    berth_memory *sealed = NULL;
    assert_ok(import_fd(device, BERTH_MEMORY_RAW_FD, handle, SIZE, BERTH_MEMORY_SEALED, &sealed));
    berth_memory_release(sealed);
    berth_handle_close(handle);
    assert_fails(berth_memory_export(memory, BERTH_MEMORY_D3D12_HEAP, &handle), BERTH_UNSUPPORTED,
                 "does not export");
    berth_memory_release(memory);
    assert_fails(berth_memory_create(device, 0, &memory), BERTH_INVALID_ARGUMENT, "size 0");
    assert_fails(berth_memory_create(device, SIZE_MAX, &memory), BERTH_INVALID_ARGUMENT, "size");
}

TEST(an_import_outlives_the_callers_fd) {
    int fd = make_file(SIZE);
    berth_memory *memory = NULL;
    assert_ok(import_fd(device, BERTH_MEMORY_OPAQUE_NATIVE, fd, 0, 0, &memory));
    assert_int_equal(berth_memory_size(memory), SIZE);
    assert_same_pages(fd, 0, memory);
    close_handle(fd);
    berth_handle again = -1;
    assert_ok(berth_memory_export(memory, BERTH_MEMORY_RAW_FD, &again));
    assert_same_pages((int)again, 0, memory);
    berth_memory_release(memory);
    assert_still_open((int)again);
    berth_handle_close(again);
}

TEST(a_host_pointer_is_checked_against_its_pages) {
    size_t page = page_size();
    char *pages = make_pages(page);
    static const struct {
        size_t pages, extra;
        uint32_t flags;
        const char *refusal;
    } cases[] = {
        {1, 0, 0, NULL},
        {1, 1, 0, "writable bytes"},
        {2, 0, BERTH_MEMORY_READ_ONLY, NULL},
        {2, 1, BERTH_MEMORY_READ_ONLY, "readable bytes"},
        {2, 1, BERTH_MEMORY_UNCHECKED, NULL},
        {0, SIZE_MAX, 0, "writable bytes"},
        {0, 0, 0, "size is 0"},
    };
    berth_memory_desc desc = {.struct_size = sizeof desc, .type = BERTH_MEMORY_HOST_POINTER};
    berth_memory *memory = NULL;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        desc.pointer = pages;
        desc.size = cases[i].pages * page + cases[i].extra;
        desc.flags = cases[i].flags;
        berth_status status = berth_memory_import(device, &desc, &memory);
        if (cases[i].refusal)
            assert_fails(status, BERTH_INVALID_ARGUMENT, cases[i].refusal);
        assert_ptr_equal(berth_memory_data(memory), cases[i].refusal ? NULL : pages);
        berth_memory_release(memory);
    }
    pages[0] = 1; /* still ours */
    free_pages(pages, page);
    desc.pointer = NULL;
    desc.size = 1;
    assert_fails(berth_memory_import(device, &desc, &memory), BERTH_INVALID_ARGUMENT, "pointer");
}

TEST(bad_handles_are_refused_and_left_alone) {
    int ends[2];
    make_pipe(ends);
    int file = make_file(SIZE);
    int write_only = reopen(file, O_WRONLY);
    int closed = make_file(SIZE);
    close_handle(closed);
    assert_refused(-1, SIZE, 0, "handle -1 is not an open");
    assert_refused(closed, SIZE, 0, "is not an open");
    assert_refused(((berth_handle)1 << 32) + file, SIZE, 0, "is not an open");
    assert_refused(ends[0], SIZE, 0, "is not shared memory");
    assert_refused(write_only, SIZE, BERTH_MEMORY_READ_ONLY, "not open for reading");
    assert_refused(file, SIZE + 1, 0, "size is 8193, but the object holds 8192");
    assert_refused(file, SIZE_MAX, 0, "holds 8192");
    assert_refused(file, SIZE, BERTH_MEMORY_SEALED, "not sealed");
    assert_refused(file, SIZE, 1U << 20, "flags");
    berth_memory *memory = NULL;
    if (berth_device_imports_memory(device, BERTH_MEMORY_DMA_BUF))
        assert_fails(import_fd(device, BERTH_MEMORY_DMA_BUF, file, SIZE, 0, &memory),
                     BERTH_INVALID_ARGUMENT, "not a dma-buf");
    const int ours[] = {ends[0], ends[1], file, write_only};
    for (size_t i = 0; i < COUNT_OF(ours); i++)
        assert_int_equal(close_handle(ours[i]), 0);
}

void assert_only_readable(int fd) {
    assert_refused(fd, SIZE, 0, "is not writable");
    berth_memory *memory = NULL;
    assert_ok(import_fd(device, BERTH_MEMORY_RAW_FD, fd, 0, BERTH_MEMORY_READ_ONLY, &memory));
    assert_int_equal(*(char *)berth_memory_data(memory), 'x');
    assert_fails(berth_memory_begin_access(memory, true), BERTH_INVALID_ARGUMENT, "read-only");
    berth_memory_release(memory);
}

TEST(a_read_only_object_needs_the_flag) {
    int file = make_file(SIZE);
    int read_only = reopen(file, O_RDONLY);
    write_at(file, 0, "x", 1);
    assert_only_readable(read_only);
    assert_int_equal(close_handle(file) | close_handle(read_only), 0);
}

TEST(a_type_is_unsupported_exactly_where_the_device_says_so) {
    for (unsigned type = 0; type < 70; type++) {
        berth_memory *memory = NULL;
        berth_status status = import_fd(device, type, -1, 0, 0, &memory);
        assert_int_equal(status, berth_device_imports_memory(device, type) ? BERTH_INVALID_ARGUMENT
                                                                           : BERTH_UNSUPPORTED);
    }
}

TEST(a_desc_may_grow_but_not_shrink) {
    struct {
        berth_memory_desc desc;
        uint64_t later;
    } newer = {
        {.struct_size = sizeof newer, .type = BERTH_MEMORY_RAW_FD, .handle = make_file(SIZE)}, 0};
    berth_memory *memory = NULL;
    assert_ok(berth_memory_import(device, &newer.desc, &memory));
    berth_memory_release(memory);
    newer.later = 1;
    assert_fails(berth_memory_import(device, &newer.desc, &memory), BERTH_UNSUPPORTED,
                 "struct_size");
    newer.desc.struct_size = 0;
    assert_fails(berth_memory_import(device, &newer.desc, &memory), BERTH_INVALID_ARGUMENT,
                 "struct_size is 0");
    assert_fails(berth_memory_import(device, NULL, &memory), BERTH_INVALID_ARGUMENT, "NULL");
    berth_handle_close(newer.desc.handle);
}

TEST(a_buffer_maps_exactly_when_it_lies_inside) {
    berth_memory *memory = make_memory(device, 100);
    uint64_t seed = 1;
    for (int i = 0; i < 20000; i++) {
        size_t offset = random_size(&seed, 110);
        size_t size = random_size(&seed, 110);
        bool inside = (unsigned __int128)offset + size <= 100;
        void *address = &seed;
        assert_int_equal(berth_memory_map(memory, offset, size, &address),
                         inside ? BERTH_OK : BERTH_INVALID_ARGUMENT);
        assert_ptr_equal(address, inside ? (char *)berth_memory_data(memory) + offset : NULL);
    }
    berth_memory_release(memory);
}

int test_memory(void) {
    const struct CMUnitTest memory[] = {
        leak_checked(created_memory_is_zeroed_shared_and_sealed),
        leak_checked(an_import_outlives_the_callers_fd),
        leak_checked(a_host_pointer_is_checked_against_its_pages),
        leak_checked(bad_handles_are_refused_and_left_alone),
        leak_checked(a_read_only_object_needs_the_flag),
        leak_checked(a_type_is_unsupported_exactly_where_the_device_says_so),
        leak_checked(a_desc_may_grow_but_not_shrink),
        leak_checked(a_buffer_maps_exactly_when_it_lies_inside),
    };
    /* The rest need the host to reach the device's own memory. tests/gpu has their like. */
    const struct CMUnitTest on_gpu[] = {
        leak_checked(bad_handles_are_refused_and_left_alone),
        leak_checked(a_read_only_object_needs_the_flag),
        leak_checked(a_type_is_unsupported_exactly_where_the_device_says_so),
        leak_checked(a_desc_may_grow_but_not_shrink),
        leak_checked(a_buffer_maps_exactly_when_it_lies_inside),
    };
    return is_gpu(device) ? cmocka_run_group_tests(on_gpu, NULL, NULL)
                          : cmocka_run_group_tests(memory, NULL, NULL);
}

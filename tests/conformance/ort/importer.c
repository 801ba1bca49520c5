#include "conformance/ort/suite.h"

enum { SIZE = 1 << 16 };

TEST(both_offsets_add_up_and_the_tensor_outlives_its_handle) {
    int fd = make_file(SIZE);
    const float marker = 42;
    write_at(fd, 100 + 8, &marker, sizeof marker);
    OrtExternalMemoryHandle *handle = NULL;
    assert_ort(import_memory(HOST_FD, BERTH_ORT_FD(fd), SIZE, 100, &handle));
    assert_int_equal(close_handle(fd), 0);
    OrtValue *tensor = make_bytes(handle, 8, sizeof marker);
    interop->ReleaseExternalMemoryHandle(handle);
    assert_memory_equal(data_of(tensor), &marker, sizeof marker);
    ort->ReleaseValue(tensor);
}

TEST(descriptors_of_newer_headers_are_taken) {
    int fd = make_file(SIZE);
    OrtExternalMemoryDescriptor memory = {ORT_API_VERSION + 8, HOST_FD, BERTH_ORT_FD(fd), SIZE, 0};
    OrtExternalTensorDescriptor scalar = {memory.version, ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT, NULL,
                                          0, 0};
    OrtExternalMemoryHandle *handle = NULL;
    OrtValue *tensor = NULL;
    assert_ort(interop->ImportMemory(importer, &memory, &handle));
    assert_ort(interop->CreateTensorFromMemory(importer, handle, &scalar, &tensor));
    assert_int_equal(size_of(tensor), sizeof(float));
    ort->ReleaseValue(tensor);
    interop->ReleaseExternalMemoryHandle(handle);
    assert_int_equal(close_handle(fd), 0);
}

static void assert_import_refused(int type, void *native, size_t size, size_t offset,
                                  const char *text) {
    OrtExternalMemoryHandle *handle = NULL;
    assert_ort_fails(import_memory(type, native, size, offset, &handle), ORT_INVALID_ARGUMENT,
                     text);
    assert_null(handle);
}

TEST(a_bad_memory_descriptor_is_refused_by_name) {
    const int type = HOST_FD;
    int fd = make_file(SIZE);
    int read_only = reopen(fd, O_RDONLY);
    int ends[2];
    make_pipe(ends);
    require(close_handle(ends[1]) == 0);
    assert_import_refused(type, BERTH_ORT_FD(-1), SIZE, 0, "native_handle");
    assert_import_refused(type, BERTH_ORT_FD(ends[1]), SIZE, 0, "not an open");
    assert_import_refused(type, BERTH_ORT_FD(ends[0]), SIZE, 0, "not shared memory");
    assert_import_refused(type, &fd, SIZE, 0, "not an open");
    assert_import_refused(type, BERTH_ORT_FD(read_only), SIZE, 0, "not writable");
    assert_import_refused(type, BERTH_ORT_FD(fd), 0, 0, "size_bytes 0");
    assert_import_refused(type, BERTH_ORT_FD(fd), SIZE + 1, 0, "65537, but the object holds 65536");
    assert_import_refused(type, BERTH_ORT_FD(fd), SIZE_MAX, SIZE_MAX - 1, "holds 65536");
    assert_import_refused(type, BERTH_ORT_FD(fd), SIZE, SIZE_MAX - 3,
                          "offset_bytes 18446744073709551612");
    if (!on_gpu) {
        assert_import_refused(BERTH_ORT_MEMORY_HOST_ALLOCATION, (char *)&fd + 1, 1, 0,
                              "not aligned to a page");
        assert_import_refused(BERTH_ORT_MEMORY_HOST_ALLOCATION, NULL, SIZE, 0, "0 writable bytes");
    }
    if (!on_gpu && berth_device_imports_memory(NULL, BERTH_MEMORY_DMA_BUF))
        assert_import_refused(BERTH_ORT_MEMORY_DMA_BUF, BERTH_ORT_FD(fd), SIZE, 0, "not a dma-buf");
    const uint32_t versions[] = {0, 23, UINT32_MAX};
    for (size_t i = 0; i < COUNT_OF(versions); i++) {
        OrtExternalMemoryDescriptor desc = {versions[i], type, BERTH_ORT_FD(fd), SIZE, 0};
        OrtExternalMemoryHandle *handle = NULL;
        assert_ort_fails(interop->ImportMemory(importer, &desc, &handle), ORT_INVALID_ARGUMENT,
                         "version is");
    }
    assert_int_equal(close_handle(fd) | close_handle(read_only) | close_handle(ends[0]), 0);
}

TEST(a_bad_tensor_descriptor_is_refused_by_name) {
    static const struct {
        ONNXTensorElementDataType type;
        int64_t dims[3];
        size_t rank, offset;
        const char *text;
    } cases[] = {
        {ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT, {1}, 1, SIZE_MAX - 3, "offset 18446744073709551612"},
        {ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT, {SIZE / 4}, 1, 4, "65536 bytes at offset 4"},
        {ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT, {1}, 1, 2, "offset_bytes 2"},
        {ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT,
         {INT64_C(1) << 32, INT64_C(1) << 32},
         2,
         0,
         "overflows"},
        {ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT, {0, INT64_MAX, 2}, 3, 0, "overflows"},
        {ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT, {2, -1}, 2, 0, "shape[1] is negative: -1"},
        {ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT, {1}, SIZE_MAX, 0, "rank"},
        {ONNX_TENSOR_ELEMENT_DATA_TYPE_STRING, {1}, 1, 0, "element_type 8"},
        {ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED, {1}, 1, 0, "element_type 0"},
        {1000, {1}, 1, 0, "element_type 1000"},
    };
    shared_memory shared = share_memory(SIZE);
    OrtValue *tensor = NULL;
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_ort_fails(create_tensor(shared.handle, cases[i].type, cases[i].dims, cases[i].rank,
                                       cases[i].offset, &tensor),
                         ORT_INVALID_ARGUMENT, cases[i].text);
    assert_ort_fails(
        create_tensor(shared.handle, ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT, NULL, 1, 0, &tensor),
        ORT_INVALID_ARGUMENT, "shape is NULL");
    assert_ort_fails(interop->CreateTensorFromMemory(importer, shared.handle,
                                                     &(OrtExternalTensorDescriptor){0}, &tensor),
                     ORT_INVALID_ARGUMENT, "version is 0");
    assert_null(tensor);
    release_shared_memory(shared);
}

TEST(a_tensor_is_made_exactly_when_it_fits) {
    static const struct {
        ONNXTensorElementDataType type;
        unsigned bits;
    } types[] = {
        {ONNX_TENSOR_ELEMENT_DATA_TYPE_INT4, 4},     {ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT8, 8},
        {ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT16, 16}, {ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT, 32},
        {ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64, 64},
    };
    enum { ROOM = 200 };
    int fd = make_file(ROOM);
    uint64_t seed = 5;
    int accepted = 0;
    for (size_t skipped = 0; skipped < 10; skipped++) {
        OrtExternalMemoryHandle *handle = NULL;
        assert_ort(
            import_memory(BERTH_ORT_MEMORY_RAW_FD, BERTH_ORT_FD(fd), ROOM, skipped, &handle));
        for (int i = 0; i < 2000; i++) {
            size_t which = random_below(&seed, COUNT_OF(types));
            size_t rank = random_below(&seed, 4);
            size_t offset = random_size(&seed, ROOM + 10);
            int64_t dims[3];
            long double bits = types[which].bits;
            bool valid = true;
            bool empty = false;
            for (size_t d = 0; d < rank; d++) {
                dims[d] = (int64_t)random_size(&seed, 6);
                valid = valid && dims[d] >= 0;
                empty = empty || dims[d] == 0;
                bits *= dims[d] ? (long double)dims[d] : 1;
            }
            valid = valid && bits < 0x1p63L &&
                    (skipped + offset) % ((types[which].bits + 7) / 8) == 0 &&
                    (long double)skipped + (long double)offset + (empty ? 0 : bits / 8) <= ROOM;
            OrtValue *tensor = NULL;
            OrtStatus *status =
                create_tensor(handle, types[which].type, dims, rank, offset, &tensor);
            if (valid)
                assert_ort(status);
            else
                assert_ort_fails(status, ORT_INVALID_ARGUMENT, "");
            ort->ReleaseValue(tensor);
            accepted += valid;
        }
        interop->ReleaseExternalMemoryHandle(handle);
    }
    assert_in_range(accepted, 1000, 19000);
    close_handle(fd);
}

TEST(can_import_memory_is_true_exactly_where_a_valid_object_imports) {
    berth_memory *memory = make_memory(NULL, SIZE);
    berth_handle fd = -1;
    assert_ok(berth_memory_export(memory, BERTH_MEMORY_RAW_FD, &fd));
    const int types[] = {0,
                         1,
                         2,
                         3,
                         4,
                         5,
                         BERTH_ORT_MEMORY_RAW_FD,
                         BERTH_ORT_MEMORY_INPUT_FD,
                         BERTH_ORT_MEMORY_DEDICATED_WIN32 + 1,
                         -1};
    int imported = 0;
    for (size_t i = 0; i < COUNT_OF(types); i++) {
        bool can = false;
        OrtExternalMemoryHandle *handle = NULL;
        assert_ort(interop->CanImportMemory(importer, types[i], &can));
        void *native = types[i] == BERTH_ORT_MEMORY_HOST_ALLOCATION ? berth_memory_data(memory)
                                                                    : BERTH_ORT_FD(fd);
        OrtStatus *status = import_memory(types[i], native, SIZE, 0, &handle);
        /* The host's memory is no GPU's: tests/gpu has valid objects of these types. */
        bool of_gpu = on_gpu && can && types[i] < BERTH_ORT_MEMORY_HOST_ALLOCATION;
        if (of_gpu)
            assert_ort_fails(status, ANY_CODE, "the handle");
        else if (can)
            assert_ort(status);
        else
            assert_ort_fails(status, ORT_NOT_IMPLEMENTED, "handle_type");
        interop->ReleaseExternalMemoryHandle(handle);
        imported += can && !of_gpu;
    }
    assert_int_equal(imported, on_gpu ? 2 : 4);
    berth_handle_close(fd);
    berth_memory_release(memory);
}

TEST(can_import_semaphore_is_true_exactly_where_a_valid_object_imports) {
    static const struct {
        int type;
        berth_semaphore_kind kind; /* 0 where no device takes the type */
    } cases[] = {
        {3 - BERTH_ORT_SEMAPHORE_TIMELINE_NATIVE, 0}, /* the other system's timeline */
        {3, 0},
        {-1, 0},
        {BERTH_ORT_SEMAPHORE_TIMELINE_NATIVE, BERTH_TIMELINE},
        {BERTH_ORT_SEMAPHORE_BINARY_NATIVE, BERTH_BINARY},
        {BERTH_ORT_SEMAPHORE_KEYED_MUTEX_FD, BERTH_KEYED_MUTEX},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        berth_semaphore *semaphore = make_semaphore(cases[i].kind ? cases[i].kind : BERTH_TIMELINE);
        int fd = export_semaphore(semaphore);
        bool can = false;
        assert_ort(interop->CanImportSemaphore(importer, cases[i].type, &can));
        assert_int_equal(can, has_streams && cases[i].kind);
        OrtExternalSemaphoreDescriptor desc = {ORT_API_VERSION, cases[i].type, BERTH_ORT_FD(fd)};
        OrtExternalSemaphoreHandle *handle = NULL;
        OrtStatus *status = interop->ImportSemaphore(importer, &desc, &handle);
        if (can)
            assert_ort(status);
        else
            assert_ort_fails(status, ORT_NOT_IMPLEMENTED, has_streams ? "type" : "has no streams");
        interop->ReleaseExternalSemaphoreHandle(handle);
        assert_int_equal(close_handle(fd), 0);
        if (can)
            assert_ort_fails(interop->ImportSemaphore(importer, &desc, &handle),
                             ORT_INVALID_ARGUMENT, "native_handle");
        berth_semaphore_release(semaphore);
    }
}

TEST(another_devices_memory_handle_is_refused) {
    shared_memory shared = share_memory(SIZE);
    OrtExternalResourceImporter *other = NULL;
    assert_ort(interop->CreateExternalResourceImporterForDevice(
        find_ep_device(has_streams ? BERTH_EP_CPU : BERTH_EP_CPU_STREAM), &other));
    OrtExternalTensorDescriptor desc = {ORT_API_VERSION, ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT, NULL,
                                        0, 0};
    OrtValue *tensor = NULL;
    assert_ort_fails(interop->CreateTensorFromMemory(other, shared.handle, &desc, &tensor),
                     ORT_INVALID_ARGUMENT, "mem_handle");
    interop->ReleaseExternalResourceImporter(other);
    release_shared_memory(shared);
}

int test_importer(void) {
    const struct CMUnitTest imports[] = {
        leak_checked(both_offsets_add_up_and_the_tensor_outlives_its_handle),
        leak_checked(descriptors_of_newer_headers_are_taken),
        leak_checked(a_bad_memory_descriptor_is_refused_by_name),
        leak_checked(a_bad_tensor_descriptor_is_refused_by_name),
        leak_checked(a_tensor_is_made_exactly_when_it_fits),
        leak_checked(can_import_memory_is_true_exactly_where_a_valid_object_imports),
        leak_checked(can_import_semaphore_is_true_exactly_where_a_valid_object_imports),
        leak_checked(another_devices_memory_handle_is_refused),
    };
    return cmocka_run_group_tests(imports, NULL, NULL);
}

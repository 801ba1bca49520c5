/* The Win32 and Direct3D types on the stand-ins for CUDA and HIP, through libberth and through ONNX
 * Runtime. The numbers that reach a driver are those of the vendors' manuals. */
#include "conformance/ort/suite.h"
#include "gpu/support.h"
#include "interop/windows/handles.h"

enum { BYTES = 1 << 16, OUTPUT = 48 << 10 };

static berth_device *device;
static standin_control *driver;

static foreign make_object(const wchar_t *name) {
    int fd =
        number_of(CreateFileMappingW(INVALID_HANDLE_VALUE, NULL, PAGE_READWRITE, 0, BYTES, name));
    return (foreign){fd, map_file(fd, BYTES), BYTES};
}

static void assert_same_memory(foreign object, berth_memory *memory) {
    berth_stream *stream = make_stream(device);
    char *bytes = object.bytes;
    bytes[0]++;
    assert_ok(berth_stream_copy(stream, memory, 1, memory, 0, 1));
    assert_ok(berth_stream_synchronize(stream, PATIENCE));
    assert_int_equal(bytes[1], bytes[0]);
    berth_stream_release(stream);
}

/* An NT handle is duplicated, a KMT handle is passed as it is, and neither overwrites the name. */
static void assert_given(berth_gpu_handle seen, berth_handle handle, const void *name, bool kmt) {
    assert_ptr_equal(seen.win32.name, name);
    assert_int_equal(seen.win32.handle == handle_of(handle), kmt || !handle);
    assert_int_equal(seen.win32.handle != NULL, handle != 0);
}

TEST(each_memory_type_reaches_the_driver_as_its_own) {
    static const struct {
        berth_memory_type ours;
        int theirs;
        bool dedicated, kmt;
    } cases[] = {
        {BERTH_MEMORY_OPAQUE_WIN32, 2, false, false},
        {BERTH_MEMORY_OPAQUE_WIN32_KMT, 3, false, true},
        {BERTH_MEMORY_D3D12_HEAP, 4, false, false},
        {BERTH_MEMORY_D3D12_RESOURCE, 5, true, false},
        {BERTH_MEMORY_D3D11_RESOURCE, 6, true, false},
        {BERTH_MEMORY_D3D11_RESOURCE_KMT, 7, true, true},
    };
    static wchar_t name[] = L"" STANDIN_MEMORY "-by-name";
    foreign object = make_object(name);
    for (size_t i = 0; i < 4 * COUNT_OF(cases); i++) {
        const size_t which = i / 4;
        berth_memory_desc desc = {sizeof desc, cases[which].ours, .handle = i & 1 ? object.fd : 0,
                                  .pointer = i & 2 ? name : NULL, .size = BYTES};
        berth_memory *memory = NULL;
        berth_status status = berth_memory_import(device, &desc, &memory);
        if (!desc.handle == !desc.pointer || (desc.pointer && cases[which].kmt)) {
            assert_fails(status, BERTH_INVALID_ARGUMENT, "a handle");
            continue;
        }
        assert_ok(status);
        assert_int_equal(driver->memory.type, cases[which].theirs);
        assert_int_equal(driver->memory.flags, cases[which].dedicated);
        assert_given(driver->memory.handle, desc.handle, desc.pointer, cases[which].kmt);
        assert_same_memory(object, memory);
        berth_memory_release(memory);
    }
    release_foreign(object);
}

TEST(each_semaphore_type_carries_its_value_in_its_own_field) {
    enum { VALUE = 1, KEY = 2 };
    static const struct {
        berth_semaphore_type ours;
        int theirs, field;
        bool kmt;
    } cases[] = {
        {BERTH_SEMAPHORE_BINARY_WIN32, 2, 0, false},
        {BERTH_SEMAPHORE_BINARY_WIN32_KMT, 3, 0, true},
        {BERTH_SEMAPHORE_D3D12_FENCE, 4, VALUE, false},
        {BERTH_SEMAPHORE_D3D11_FENCE, 5, VALUE, false},
        {BERTH_SEMAPHORE_D3D11_KEYED_MUTEX, 7, KEY, false},
        {BERTH_SEMAPHORE_D3D11_KEYED_MUTEX_KMT, 8, KEY, true},
        {BERTH_SEMAPHORE_TIMELINE_WIN32, 10, VALUE, false},
    };
    static wchar_t name[] = L"" STANDIN_SEMAPHORE "-by-name";
    foreign object = make_object(name);
    berth_stream *stream = make_stream(device);
    for (size_t i = 0; i < 2 * COUNT_OF(cases); i++) {
        const size_t which = i / 2;
        const int field = cases[which].field;
        berth_semaphore_desc desc = {sizeof desc, cases[which].ours, i & 1 ? 0 : object.fd,
                                     .pointer = i & 1 ? name : NULL};
        berth_semaphore *semaphore = NULL;
        berth_status status = berth_semaphore_import(device, &desc, &semaphore);
        if (is_hip(device) && cases[which].theirs > 4) {
            assert_int_not_equal(status, BERTH_OK);
            assert_int_equal(berth_device_imports_semaphore(device, desc.type),
                             desc.type == BERTH_SEMAPHORE_TIMELINE_WIN32); /* Berth's own */
            continue;
        }
        if (desc.pointer && (cases[which].kmt || is_hip(device))) {
            assert_fails(status, cases[which].kmt ? BERTH_INVALID_ARGUMENT : BERTH_UNSUPPORTED,
                         "name");
            continue;
        }
        assert_ok(status);
        assert_int_equal(driver->semaphore.type, cases[which].theirs);
        assert_given(driver->semaphore.handle, desc.handle, desc.pointer, cases[which].kmt);
        *state_of(object) = 41;
        assert_ok(queue_wait(stream, semaphore, 41));
        assert_ok(queue_signal(stream, semaphore, 42));
        berth_semaphore_release(semaphore);
        assert_ok(berth_stream_synchronize(stream, PATIENCE));
        for (uint64_t value = 41; value <= 42; value++) {
            const berth_gpu_semaphore_params *seen = value == 41 ? &driver->wait : &driver->signal;
            assert_int_equal(seen->value, field == VALUE ? value : 0);
            assert_int_equal(seen->key, field == KEY ? value : 0);
        }
        assert_int_equal(driver->wait.timeout_ms, field == KEY ? UINT32_MAX : 0);
    }
    berth_stream_release(stream);
    release_foreign(object);
}

static void run_one_frame(OrtSession *session, OrtSession *reference, int memory_type,
                          int semaphore_type) {
    foreign frame = make_foreign(STANDIN_MEMORY, BYTES);
    foreign fence = make_foreign(STANDIN_SEMAPHORE, BYTES);
    bool can[2] = {false, false};
    assert_ort(interop->CanImportMemory(importer, memory_type, &can[0]));
    assert_ort(interop->CanImportSemaphore(importer, semaphore_type, &can[1]));
    assert_true(can[0] && can[1]);
    OrtExternalMemoryHandle *memory = NULL;
    OrtExternalSemaphoreHandle *semaphore = NULL;
    OrtExternalSemaphoreDescriptor desc = {ORT_API_VERSION, semaphore_type, handle_of(fence.fd)};
    assert_ort(import_memory(memory_type, handle_of(frame.fd), BYTES, 0, &memory));
    assert_ort(interop->ImportSemaphore(importer, &desc, &semaphore));
    OrtSyncStream *stream = NULL;
    OrtRunOptions *options = NULL;
    assert_ort(ort->CreateSyncStreamForEpDevice(ep_device, NULL, &stream));
    assert_ort(ort->CreateRunOptions(&options));
    assert_ort(ort->AddRunConfigEntry(options, "disable_synchronize_execution_providers", "1"));
    ort->RunOptionsSetSyncStream(options, stream);
    OrtValue *x = make_input(memory, 0, 1);
    OrtValue *y = make_output(memory, OUTPUT, 1);
    /* The last signal is always a fence's, whose value tells it from the first. */
    foreign done = make_foreign(STANDIN_SEMAPHORE, BYTES);
    OrtExternalSemaphoreHandle *done_handle = NULL;
    uint64_t copied = plugin_copied_bytes();
    int waited_for = driver->semaphore.type;
    desc = (OrtExternalSemaphoreDescriptor){ORT_API_VERSION, ORT_EXTERNAL_SEMAPHORE_D3D12_FENCE,
                                            handle_of(done.fd)};
    assert_ort(interop->ImportSemaphore(importer, &desc, &done_handle));
    assert_int_equal(waited_for, semaphore_type == ORT_EXTERNAL_SEMAPHORE_D3D12_FENCE ? 4
                                 : semaphore_type == BERTH_ORT_SEMAPHORE_BINARY_WIN32 ? 2
                                                                                      : 10);
    assert_ort(interop->WaitSemaphore(importer, semaphore, stream, 1));
    assert_ort(run_model(session, options, x, y));
    assert_ort(interop->SignalSemaphore(importer, done_handle, stream, 7));
    sleep_ns(5 * MILLISECOND);
    assert_int_equal(*state_of(done), 0);
    fill_frame(frame.bytes, 1, 1);
    *state_of(fence) = 1;
    for (uint64_t start = now_ns(); *state_of(done) != 7; sleep_ns(MILLISECOND))
        require(now_ns() - start < PATIENCE);
    assert_result(reference, "y", 1, 1, (char *)frame.bytes + OUTPUT);
    assert_int_equal(plugin_copied_bytes(), copied);
    ort->ReleaseValue(x);
    ort->ReleaseValue(y);
    interop->ReleaseExternalMemoryHandle(memory);
    interop->ReleaseExternalSemaphoreHandle(semaphore);
    interop->ReleaseExternalSemaphoreHandle(done_handle);
    ort->ReleaseRunOptions(options);
    ort->ReleaseSyncStream(stream);
    release_foreign(frame);
    release_foreign(fence);
    release_foreign(done);
}

TEST(a_model_waits_runs_and_signals_on_each_of_onnx_runtimes_types) {
    const int vulkan =
        is_hip(device) ? BERTH_ORT_SEMAPHORE_BINARY_WIN32 : BERTH_ORT_SEMAPHORE_TIMELINE_WIN32;
    const struct {
        int memory, theirs, dedicated, semaphore;
    } cases[] = {
        {ORT_EXTERNAL_MEMORY_HANDLE_TYPE_D3D12_RESOURCE, 5, 1, ORT_EXTERNAL_SEMAPHORE_D3D12_FENCE},
        {ORT_EXTERNAL_MEMORY_HANDLE_TYPE_D3D12_HEAP, 4, 0, ORT_EXTERNAL_SEMAPHORE_D3D12_FENCE},
        {BERTH_ORT_MEMORY_OPAQUE_WIN32, 2, 0, vulkan},
        {BERTH_ORT_MEMORY_DEDICATED_WIN32, 2, 1, BERTH_ORT_SEMAPHORE_BINARY_WIN32},
    };
    OrtSession *reference = make_session(&all_ours, NULL);
    OrtSession *session = NULL;
    OrtSessionOptions *options = make_options(ep_device);
    assert_ort(ort->SetSessionLogSeverityLevel(options, ORT_LOGGING_LEVEL_FATAL));
    assert_ort(create_session(&all_ours, options, &session));
    ort->ReleaseSessionOptions(options);
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        run_one_frame(session, reference, cases[i].memory, cases[i].semaphore);
        assert_int_equal(driver->memory.type, cases[i].theirs);
        assert_int_equal(driver->memory.flags, cases[i].dedicated);
    }
    ort->ReleaseSession(session);
    ort->ReleaseSession(reference);
}

/* On Windows, ONNX Runtime tells no place on the bus. The first is HIP's, reversed. */
TEST(onnx_runtimes_hardware_is_matched_by_its_luid) {
    static const char *const luids[] = {"11647051513882650536", "13599952493558414524",
                                        "12152865349844574881"};
    const OrtEpApi *api = ort->GetEpApi();
    OrtHardwareDevice *hardware[COUNT_OF(luids)];
    for (size_t i = 0; i < COUNT_OF(luids); i++) {
        OrtKeyValuePairs *metadata = NULL;
        ort->CreateKeyValuePairs(&metadata);
        ort->AddKeyValuePair(metadata, "LUID", luids[i]);
        assert_ort(
            api->CreateHardwareDevice(OrtHardwareDeviceType_GPU, 1, 1, "", metadata, &hardware[i]));
        ort->ReleaseKeyValuePairs(metadata);
    }
    CreateEpApiFactoriesFn create = library_symbol(plugin_path(), "CreateEpFactories");
    OrtEpFactory *factories[4];
    OrtEpDevice *devices[2];
    size_t count = 0;
    assert_ort(create("berth", api_base(), NULL, factories, COUNT_OF(factories), &count));
    assert_int_equal(count, COUNT_OF(factories));
    OrtEpFactory *factory = factories[2 + is_hip(device)];
    assert_ort(factory->GetSupportedDevices(factory, (const OrtHardwareDevice **)hardware,
                                            COUNT_OF(hardware), devices, COUNT_OF(devices),
                                            &count));
    assert_int_equal(count, COUNT_OF(devices));
    assert_ptr_equal(ort->EpDevice_Device(devices[0]), hardware[1 + is_hip(device)]);
    for (size_t i = 0; i < COUNT_OF(hardware); i++) {
        assert_ptr_not_equal(ort->EpDevice_Device(devices[1]), hardware[i]); /* it has no LUID */
        api->ReleaseHardwareDevice(hardware[i]);
    }
    api->ReleaseEpDevice(devices[0]);
    api->ReleaseEpDevice(devices[1]);
    ReleaseEpApiFactoryFn release = library_symbol(plugin_path(), "ReleaseEpFactory");
    for (size_t i = 0; i < COUNT_OF(factories); i++)
        assert_ort(release(factories[i]));
}

static int test_on(const char *name) {
    const struct CMUnitTest tests[] = {
        leak_checked(each_memory_type_reaches_the_driver_as_its_own),
        leak_checked(each_semaphore_type_carries_its_value_in_its_own_field),
        leak_checked(a_model_waits_runs_and_signals_on_each_of_onnx_runtimes_types),
        cmocka_unit_test(onnx_runtimes_hardware_is_matched_by_its_luid),
    };
    device = device_named(name);
    driver = standin_of(device);
    ep_device = ep_device_named(name);
    /* What a driver makes on first use is no leak. */
    ort->ReleaseSession(make_session(&all_ours, ep_device));
    assert_ort(interop->CreateExternalResourceImporterForDevice(ep_device, &importer));
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    interop->ReleaseExternalResourceImporter(importer);
    return failures;
}

int main(void) {
    host_open();
    int failures = test_on("cuda:0") + test_on("hip:0");
    host_close();
    return failures != 0;
}

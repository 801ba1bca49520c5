/* A GPU's own memory and semaphores through ONNX Runtime, on the stand-ins. */
#include "conformance/ort/suite.h"
#include "gpu/support.h"

enum { SIZE = 1 << 16, OUTPUT = 48 << 10, NVIDIA = 0x10DE };

static standin_control *driver;
static OrtSession *reference;

/* Without the log of layers, which launches each kernel alone. */
static OrtStatus *create_quiet_session(OrtSession **session) {
    OrtSessionOptions *options = make_options(ep_device);
    assert_ort(ort->SetSessionLogSeverityLevel(options, ORT_LOGGING_LEVEL_FATAL));
    OrtStatus *status = create_session(&all_ours, options, session);
    ort->ReleaseSessionOptions(options);
    return status;
}

/* First, while nothing is loaded. One thread does all, so whatever blocked would hang. */
TEST(a_cold_process_waits_makes_a_session_runs_and_only_then_signals) {
    foreign frame = make_foreign(STANDIN_MEMORY, SIZE);
    foreign timeline = make_foreign(STANDIN_SEMAPHORE, sizeof(uint64_t));
    OrtExternalMemoryHandle *memory = NULL;
    OrtExternalSemaphoreHandle *semaphore = NULL;
    OrtSyncStream *stream = NULL;
    OrtRunOptions *options = NULL;
    OrtSession *session = NULL;
    OrtExternalSemaphoreDescriptor desc = {ORT_API_VERSION, BERTH_ORT_SEMAPHORE_TIMELINE_NATIVE,
                                           BERTH_ORT_FD(timeline.fd)};
    assert_ort(
        import_memory(BERTH_ORT_MEMORY_DEDICATED_NATIVE, BERTH_ORT_FD(frame.fd), SIZE, 0, &memory));
    assert_int_equal(driver->memory.flags, BERTH_GPU_DEDICATED);
    assert_ort(interop->ImportSemaphore(importer, &desc, &semaphore));
    assert_ort(ort->CreateSyncStreamForEpDevice(ep_device, NULL, &stream));
    assert_ort(ort->CreateRunOptions(&options));
    assert_ort(ort->AddRunConfigEntry(options, "disable_synchronize_execution_providers", "1"));
    ort->RunOptionsSetSyncStream(options, stream);
    uint64_t copied = plugin_copied_bytes();
    for (uint64_t n = 1; n <= 6; n++) {
        int64_t batch = n <= 3 ? 1 : 7;
        OrtValue *x = make_input(memory, 0, batch);
        OrtValue *y = make_output(memory, OUTPUT, batch);
        assert_ort(interop->WaitSemaphore(importer, semaphore, stream, 2 * n - 1));
        if (!session)
            assert_ort(create_quiet_session(&session));
        assert_ort(run_model(session, options, x, y));
        assert_ort(interop->SignalSemaphore(importer, semaphore, stream, 2 * n));
        ort->ReleaseValue(x);
        ort->ReleaseValue(y);
        sleep_ns(5 * MILLISECOND);
        fill_frame(frame.bytes, n, batch);
        *state_of(timeline) = 2 * n - 1;
        for (uint64_t start = now_ns(); *state_of(timeline) != 2 * n; sleep_ns(MILLISECOND))
            require(now_ns() - start < PATIENCE);
        assert_result(reference, "y", n, batch, (char *)frame.bytes + OUTPUT);
    }
    /* The first run of each shape goes kernel by kernel. */
    assert_int_equal(driver->graph_launches, 4);
    assert_int_equal(plugin_copied_bytes(), copied);
    interop->ReleaseExternalMemoryHandle(memory);
    interop->ReleaseExternalSemaphoreHandle(semaphore);
    ort->ReleaseSession(session);
    ort->ReleaseRunOptions(options);
    ort->ReleaseSyncStream(stream);
    assert_int_equal(driver->mapped_buffers, 0);
    release_foreign(frame);
    release_foreign(timeline);
}

static OrtStatus *run_thrice(OrtSession **session, const OrtExternalMemoryHandle *memory) {
    OrtStatus *status = create_quiet_session(session);
    for (int run = 0; run < 3 && !status; run++) {
        OrtValue *x = make_input(memory, 0, 1);
        OrtValue *y = make_output(memory, OUTPUT, 1);
        status = run_model(*session, NULL, x, y);
        ort->ReleaseValue(x);
        ort->ReleaseValue(y);
    }
    return status;
}

TEST(each_driver_call_of_a_session_fails_in_turn) {
    shared_memory shared = share_memory(SIZE);
    fill_frame(shared.data, 1, 1);
    long objects = driver->live_objects;
    long failures = 0;
    long reported = 0;
    for (bool injected = true; injected; failures++) {
        OrtSession *session = NULL;
        memset(shared.data + OUTPUT, 0, SIZE - OUTPUT);
        driver->failure_countdown = failures + 1;
        OrtStatus *status = run_thrice(&session, shared.handle);
        injected = driver->failure_countdown == 0;
        driver->failure_countdown = 0;
        /* The store of weights tries an upload twice. */
        if (injected && status) {
            assert_ort_fails(status, ANY_CODE, "INJECTED_FAILURE");
            reported++;
        } else {
            assert_ort(status);
            assert_result(reference, "y", 1, 1, shared.data + OUTPUT);
        }
        ort->ReleaseSession(session);
        assert_int_equal(driver->live_objects, objects);
    }
    assert_true(reported > 15);
    release_shared_memory(shared);
}

TEST(each_gpu_has_the_memory_identity_of_the_vendors_own_provider) {
    for (int ordinal = 0; ordinal < 2; ordinal++) {
        const OrtEpDevice *gpu = ep_device_named(ordinal ? "cuda:1" : "cuda:0");
        OrtMemoryInfo *theirs = NULL;
        int different = 1;
        assert_ort(
            ort->CreateMemoryInfo("Cuda", OrtDeviceAllocator, ordinal, OrtMemTypeDefault, &theirs));
        assert_ort(ort->CompareMemoryInfo(
            ort->EpDevice_MemoryInfo(gpu, OrtDeviceMemoryType_DEFAULT), theirs, &different));
        assert_int_equal(different, 0);
        ort->ReleaseMemoryInfo(theirs);
        /* ONNX Runtime's own list of hardware lacks them. */
        const OrtHardwareDevice *hardware = ort->EpDevice_Device(gpu);
        assert_int_equal(ort->HardwareDevice_VendorId(hardware), NVIDIA);
        assert_string_equal(ort->GetKeyValue(ort->HardwareDevice_Metadata(hardware), "pci_bus_id"),
                            ordinal ? "0000:FA:00.0" : "0000:FB:00.0");
    }
    assert_string_equal(ort->EpDevice_EpName(ep_device_named("hip:1")), BERTH_EP_HIP);
}

TEST(gpus_that_onnx_runtime_lists_in_another_order_are_matched_by_their_pci_ids) {
    const OrtEpApi *api = ort->GetEpApi();
    OrtHardwareDevice *hardware[2];
    OrtEpDevice *devices[2];
    for (int i = 0; i < 2; i++) {
        OrtKeyValuePairs *metadata = NULL;
        ort->CreateKeyValuePairs(&metadata);
        ort->AddKeyValuePair(metadata, "pci_bus_id", i ? "0000:fb:00.0" : "0000:fa:00.0");
        assert_ort(api->CreateHardwareDevice(OrtHardwareDeviceType_GPU, NVIDIA, 1, "", metadata,
                                             &hardware[i]));
        ort->ReleaseKeyValuePairs(metadata);
    }
    CreateEpApiFactoriesFn create = library_symbol(plugin_path(), "CreateEpFactories");
    OrtEpFactory *factories[4];
    size_t count = 0;
    assert_ort(create("berth", api_base(), NULL, factories, COUNT_OF(factories), &count));
    assert_string_equal(factories[2]->GetName(factories[2]), BERTH_EP_CUDA);
    assert_ort(factories[2]->GetSupportedDevices(factories[2], (const OrtHardwareDevice **)hardware,
                                                 2, devices, 2, &count));
    for (int i = 0; i < 2; i++) {
        assert_ptr_equal(ort->EpDevice_Device(devices[i]), hardware[1 - i]);
        api->ReleaseEpDevice(devices[i]);
        api->ReleaseHardwareDevice(hardware[1 - i]);
    }
}

TEST(a_lent_streams_handle_is_the_drivers) {
    OrtKeyValuePairs *options = NULL;
    OrtSyncStream *stream = NULL;
    ort->CreateKeyValuePairs(&options);
    ort->AddKeyValuePair(options, BERTH_ORT_STREAM_LEND, "1");
    assert_ort(ort->CreateSyncStreamForEpDevice(ep_device, options, &stream));
    const char *cuda = BERTH_CUDA_LIBRARIES;
    berth_gpu_driver api = {.context_retain = library_symbol(cuda, "cuDevicePrimaryCtxRetain"),
                            .context_push = library_symbol(cuda, "cuCtxPushCurrent_v2"),
                            .context_pop = library_symbol(cuda, "cuCtxPopCurrent_v2"),
                            .stream_wait = library_symbol(cuda, "cuStreamSynchronize")};
    void *context = NULL;
    require(api.context_retain(&context, 0) == 0 && api.context_push(context) == 0);
    /* The stand-in aborts on a stream that is not its own. */
    assert_int_equal(api.stream_wait(ort->SyncStream_GetHandle(stream)) | api.context_pop(&context),
                     0);
    ort->ReleaseSyncStream(stream);
    assert_ort_fails(
        ort->CreateSyncStreamForEpDevice(ep_device_named("cpu-stream"), options, &stream), ANY_CODE,
        "no driver's");
    ort->AddKeyValuePair(options, BERTH_ORT_STREAM_LEND, "yes");
    assert_ort_fails(ort->CreateSyncStreamForEpDevice(ep_device, options, &stream), ANY_CODE,
                     "0, 1");
    ort->ReleaseKeyValuePairs(options);
}

enum { FIRST_VERSION = 25, D3D12 = 1, VULKAN = 2 };

typedef struct config {
    uint32_t version;
    int api;
    void *queue, *options;
} config;

/* They follow SignalSemaphore in a table that is newer than our headers. */
typedef struct graphics_calls {
    OrtStatus *(*begin)(const OrtEpDevice *, const config *);
    OrtStatus *(*end)(const OrtEpDevice *);
} graphics_calls;

static const graphics_calls *graphics_calls_or_skip(void) {
    if (strncmp(api_base()->GetVersionString(), "1.24.", 5) == 0)
        skip_because("ONNX Runtime has this from 1.25 on");
    return (const void *)(&interop->SignalSemaphore + 1);
}

TEST(graphics_interop_is_set_up_for_the_systems_apis) {
    const graphics_calls *newer = graphics_calls_or_skip();
    assert_ort(newer->begin(ep_device, &(config){FIRST_VERSION, VULKAN, NULL, NULL}));
    assert_ort(newer->end(ep_device));
    OrtStatus *status = newer->begin(ep_device, &(config){FIRST_VERSION, D3D12, NULL, NULL});
    if (ON_WINDOWS)
        assert_ort(status);
    else
        assert_ort_fails(status, ORT_NOT_IMPLEMENTED, "graphics_api 1");
    assert_ort_fails(newer->begin(ep_device, &(config){0}), ORT_INVALID_ARGUMENT, "version is 0");
}

static OrtStatus *join_vulkan(const OrtEpDevice *device, const char *address) {
    const graphics_calls *newer = graphics_calls_or_skip();
    OrtKeyValuePairs *options = NULL;
    ort->CreateKeyValuePairs(&options);
    ort->AddKeyValuePair(options, BERTH_ORT_VULKAN_QUEUE, address);
    OrtStatus *status = newer->begin(device, &(config){FIRST_VERSION, VULKAN, NULL, options});
    ort->ReleaseKeyValuePairs(options);
    return status;
}

static void check_a_run(OrtSession *session) {
    OrtValue *result = run_reference(session, "y", 1, 1);
    void *data = NULL;
    assert_ort(ort->GetTensorMutableData(result, &data));
    assert_result(reference, "y", 1, 1, data);
    ort->ReleaseValue(result);
}

/* The stand-in aborts on an object of another context, and on a kernel that does not fit. */
TEST(a_renderers_queue_is_joined_and_left_only_while_nothing_is_held) {
    const graphics_calls *newer = graphics_calls_or_skip();
    OrtSession *session = NULL;
    assert_ort(create_quiet_session(&session));
    assert_ort(join_vulkan(ep_device, "4096"));
    assert_null(driver->joined.data);
    check_a_run(session);
    ort->ReleaseSession(session);

    assert_ort(join_vulkan(ep_device, "4096"));
    assert_int_equal(driver->joined.type, BERTH_CUDA_VULKAN_QUEUE);
    assert_int_equal((uintptr_t)driver->joined.data, 4096);
    assert_ort(create_quiet_session(&session));
    assert_ort_fails(newer->end(ep_device), ORT_INVALID_ARGUMENT, "still use cuda:0");
    check_a_run(session);
    ort->ReleaseSession(session);
    assert_ort(newer->end(ep_device));
    assert_null(driver->joined.data);

    assert_ort(create_quiet_session(&session));
    check_a_run(session);
    ort->ReleaseSession(session);
}

TEST(a_joined_context_runs_fast_with_the_kernels_that_fit_it) {
    assert_ort(join_vulkan(ep_device, "4096"));
    OrtSessionOptions *options = NULL;
    OrtSession *session = NULL;
    assert_ort(ort->CreateSessionOptions(&options));
    assert_ort(ort->SessionOptionsAppendExecutionProvider_V2(
        options, env, &ep_device, 1, (const char *[]){"precision"}, (const char *[]){"fast"}, 1));
    assert_ort(create_session(&all_ours, options, &session));
    /* Loading has tried each tiled kernel that is offered. */
    assert_in_range(driver->launch.shared_bytes, 1, 48 << 10);
    ort->ReleaseValue(run_reference(session, "y", 1, 1));
    assert_non_null(driver->joined.data);
    ort->ReleaseSession(session);
    ort->ReleaseSessionOptions(options);
    assert_ort(graphics_calls_or_skip()->end(ep_device));
}

TEST(a_queue_that_cannot_be_joined_is_only_a_hint) {
    assert_ort(join_vulkan(ep_device_named("cuda:1"), "4096"));
    driver->failure_countdown = 1;
    assert_ort(join_vulkan(ep_device, "4096"));
    assert_int_equal(driver->failure_countdown, 0);
    assert_null(driver->joined.data);
    assert_ort_fails(join_vulkan(ep_device, "0x1000"), ORT_INVALID_ARGUMENT, "in decimal");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        leak_checked(a_cold_process_waits_makes_a_session_runs_and_only_then_signals),
        leak_checked(each_driver_call_of_a_session_fails_in_turn),
        leak_checked(each_gpu_has_the_memory_identity_of_the_vendors_own_provider),
        leak_checked(gpus_that_onnx_runtime_lists_in_another_order_are_matched_by_their_pci_ids),
        leak_checked(a_lent_streams_handle_is_the_drivers),
        leak_checked(graphics_interop_is_set_up_for_the_systems_apis),
        cmocka_unit_test(a_renderers_queue_is_joined_and_left_only_while_nothing_is_held),
        cmocka_unit_test(a_joined_context_runs_fast_with_the_kernels_that_fit_it),
        cmocka_unit_test(a_queue_that_cannot_be_joined_is_only_a_hint),
    };
    host_open();
    driver = standin_of(device_named("cuda:0"));
    ep_device = ep_device_named("cuda:0");
    on_gpu = true;
    reference = make_session(&all_ours, NULL);
    assert_ort(interop->CreateExternalResourceImporterForDevice(ep_device, &importer));
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    interop->ReleaseExternalResourceImporter(importer);
    ort->ReleaseSession(reference);
    host_close();
    return failures;
}

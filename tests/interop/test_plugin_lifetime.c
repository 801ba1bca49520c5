#include "interop/host.h"

#include <dlfcn.h>

static void run_once(OrtSession *session) {
    static float input[8 * IMAGE_FLOATS];
    OrtMemoryInfo *host = NULL;
    OrtValue *x = NULL;
    OrtValue *y = NULL;
    assert_ort(ort->CreateCpuMemoryInfo(OrtDeviceAllocator, OrtMemTypeDefault, &host));
    assert_ort(ort->CreateTensorWithDataAsOrtValue(host, input, sizeof input,
                                                   (const int64_t[]){8, CHANNELS, SIDE, SIDE}, 4,
                                                   ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT, &x));
    assert_ort(ort->Run(session, NULL, (const char *[]){"x"}, (const OrtValue *[]){x}, 1,
                        all_ours.outputs, 1, &y));
    ort->ReleaseValue(x);
    ort->ReleaseValue(y);
    ort->ReleaseMemoryInfo(host);
}

static void register_again(void) {
    assert_ort(ort->UnregisterExecutionProviderLibrary(env, "berth"));
    assert_ort(ort->RegisterExecutionProviderLibrary(env, "berth", plugin_path()));
}

TEST(fifty_registrations_leave_no_thread) {
    size_t threads = count_threads();
    for (int i = 0; i < 50; i++) {
        OrtSession *session = make_session(&all_ours, find_ep_device(BERTH_EP_CPU_STREAM));
        run_once(session);
        assert_true(count_threads() > threads);
        ort->ReleaseSession(session);
        register_again();
    }
    /* A thread that has been joined may stay listed for a moment. */
    for (uint64_t end = now_ns() + PATIENCE; count_threads() > threads && now_ns() < end;)
        sleep_ns(MILLISECOND);
    assert_int_equal(count_threads(), threads);
}

TEST(objects_may_be_released_after_the_plugin_is_unregistered) {
    const OrtEpDevice *device = find_ep_device(BERTH_EP_CPU_STREAM);
    OrtExternalResourceImporter *importer = NULL;
    OrtExternalMemoryHandle *handle = NULL;
    OrtSyncStream *stream = NULL;
    OrtValue *tensor = NULL;
    int fd = make_file(64);
    OrtExternalMemoryDescriptor memory = {ORT_API_VERSION, BERTH_ORT_MEMORY_RAW_FD,
                                          BERTH_ORT_FD(fd), 64, 0};
    OrtExternalTensorDescriptor scalar = {ORT_API_VERSION, ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT,
                                          NULL, 0, 0};
    assert_ort(interop->CreateExternalResourceImporterForDevice(device, &importer));
    assert_ort(interop->ImportMemory(importer, &memory, &handle));
    assert_ort(interop->CreateTensorFromMemory(importer, handle, &scalar, &tensor));
    assert_ort(ort->CreateSyncStreamForEpDevice(device, NULL, &stream));
    register_again();
    interop->ReleaseExternalResourceImporter(importer);
    interop->ReleaseExternalMemoryHandle(handle);
    ort->ReleaseSyncStream(stream);
    assert_int_equal(count_mappings("berth-test"), 1);
    ort->ReleaseValue(tensor);
    close(fd);
}

static const OrtApi *ORT_API_CALL old_api(uint32_t version) {
    return version <= 23 ? ort : NULL;
}

static const char *ORT_API_CALL old_version(void) {
    return "1.23.2";
}

static void assert_host_is_refused(OrtApiBase host, const char *reason) {
    void *plugin = dlopen(plugin_path(), RTLD_NOW);
    require(plugin);
    CreateEpApiFactoriesFn create = (CreateEpApiFactoriesFn)dlsym(plugin, "CreateEpFactories");
    OrtEpFactory *factories[4];
    size_t count = 1;
    assert_ort_fails(create("berth", &host, NULL, factories, 4, &count), ORT_FAIL, reason);
    assert_int_equal(count, 0);
    dlclose(plugin);
}

TEST(an_old_host_is_told_both_versions) {
    assert_host_is_refused((OrtApiBase){old_api, old_version}, "1.24 or later, but this is 1.23.2");
}

static const OrtApi *ORT_API_CALL any_api(uint32_t version) {
    (void)version;
    return ort;
}

static const char *ORT_API_CALL another_version(void) {
    return "1.99.0";
}

TEST(a_second_version_in_one_process_is_refused) {
    assert_host_is_refused((OrtApiBase){any_api, another_version}, "also use it with 1.99.0");
}

/* Volatile, so that the leak checker still finds it held. */
static OrtSession *volatile abandoned_session;
static OrtSyncStream *abandoned_stream;

int main(void) {
    const struct CMUnitTest lifetime[] = {
        leak_checked(fifty_registrations_leave_no_thread),
        leak_checked(objects_may_be_released_after_the_plugin_is_unregistered),
        leak_checked(an_old_host_is_told_both_versions),
        leak_checked(a_second_version_in_one_process_is_refused),
    };
    host_open();
    int failures = cmocka_run_group_tests(lifetime, NULL, NULL);
    /* The last test is the exit itself, with a session, a stream and their threads alive. */
    const OrtEpDevice *device = find_ep_device(BERTH_EP_CPU_STREAM);
    abandoned_session = make_session(&all_ours, device);
    run_once(abandoned_session);
    assert_ort(ort->CreateSyncStreamForEpDevice(device, NULL, &abandoned_stream));
    return failures;
}

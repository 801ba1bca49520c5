/* Measuring and the libraries, around a wait that is pending on the GPU. One thread does all, and
 * the stand-ins abort on whatever would block. */
#include "conformance/ort/suite.h"
#include "gpu/libraries/control.h"
#include "gpu/support.h"

#include <dlfcn.h>

enum { SIZE = 1 << 16, RESULTS = 48 << 10 };

static OrtSession *session, *reference;
static OrtExternalSemaphoreHandle *semaphore;
static OrtSyncStream *stream, *lent;
static OrtRunOptions *options, *synchronous;
static foreign timeline;
static shared_memory shared;

static long layers_by_cudnn(void) {
    void *library = dlopen("libcudnn.so.9", RTLD_NOW | RTLD_NOLOAD);
    return library ? ((library_control *)dlsym(library, "standin_library"))->layers : 0;
}

typedef enum way { SYNCHRONOUS, QUEUED, BEHIND_OUR_WAIT, BEHIND_THE_CALLERS_WAIT } way;

/* Straight from the application to the driver, so that the plugin cannot know of it. */
static void wait_on_lent_stream(uint64_t value) {
    static void *imported;
    void *cuda = dlopen("libcuda.so.1", RTLD_NOW);
    berth_gpu_driver api = {.context_retain = dlsym(cuda, "cuDevicePrimaryCtxRetain"),
                            .context_push = dlsym(cuda, "cuCtxPushCurrent_v2"),
                            .context_pop = dlsym(cuda, "cuCtxPopCurrent_v2"),
                            .semaphore_import = dlsym(cuda, "cuImportExternalSemaphore"),
                            .semaphore_wait = dlsym(cuda, "cuWaitExternalSemaphoresAsync")};
    berth_gpu_semaphore_desc desc = {.type = BERTH_GPU_TIMELINE_FD};
    void *context = NULL;
    require(api.context_retain(&context, 0) == 0 && api.context_push(context) == 0);
    if (!imported) {
        desc.handle.fd = dup(timeline.fd);
        require(api.semaphore_import(&imported, &desc) == 0);
    }
    require(api.semaphore_wait(&imported, &(berth_gpu_semaphore_params){.value = value}, 1,
                               ort->SyncStream_GetHandle(lent)) == 0);
    require(api.context_pop(&context) == 0);
}

/* Returns how many layers cuDNN has run meanwhile. */
static long run_frame(int64_t batch, way how) {
    OrtSyncStream *used = how == BEHIND_THE_CALLERS_WAIT ? lent : stream;
    ort->RunOptionsSetSyncStream(options, used);
    static uint64_t frame;
    long before = layers_by_cudnn();
    OrtValue *x = make_input(shared.handle, 0, batch);
    OrtValue *y = make_output(shared.handle, RESULTS, batch);
    fill_frame(shared.data, ++frame, batch);
    if (how == BEHIND_THE_CALLERS_WAIT)
        wait_on_lent_stream(2 * frame - 1);
    if (how == BEHIND_OUR_WAIT)
        assert_ort(interop->WaitSemaphore(importer, semaphore, stream, 2 * frame - 1));
    assert_ort(run_model(session, how == SYNCHRONOUS ? synchronous : options, x, y));
    assert_ort(interop->SignalSemaphore(importer, semaphore, used, 2 * frame));
    if (how >= BEHIND_OUR_WAIT) {
        /* The work may still be on its way to the driver. */
        sleep_ns(50 * MILLISECOND);
        *state_of(timeline) = 2 * frame - 1;
    }
    for (uint64_t start = now_ns(); *state_of(timeline) != 2 * frame; sleep_ns(MILLISECOND))
        require(now_ns() - start < PATIENCE);
    assert_result(reference, "y", frame, batch, shared.data + RESULTS);
    ort->ReleaseValue(x);
    ort->ReleaseValue(y);
    return layers_by_cudnn() - before;
}

TEST(a_run_that_only_queues_measures_nothing) {
    /* The scratch grows, and what it replaces must not be freed yet. */
    for (int64_t batch = 1; batch <= 9; batch += 4)
        assert_int_equal(run_frame(batch, BEHIND_THE_CALLERS_WAIT), 0);
    for (int run = 0; run < 2; run++)
        assert_int_equal(run_frame(7, BEHIND_OUR_WAIT), 0);
    assert_int_equal(run_frame(8, QUEUED), 0);
    assert_null(dlopen("libcudnn.so.9", RTLD_NOW | RTLD_NOLOAD));
}

TEST(the_first_run_that_synchronises_measures_for_all_later_ones) {
    /* A wait counts as pending until its stream is next used. */
    ort->RunOptionsSetSyncStream(synchronous, lent);
    assert_int_equal(run_frame(1, SYNCHRONOUS), 0);
    ort->RunOptionsSetSyncStream(synchronous, stream);
    assert_true(run_frame(8, SYNCHRONOUS) > 1);
    for (way how = SYNCHRONOUS; how <= BEHIND_THE_CALLERS_WAIT; how++)
        for (int run = 0; run < 2; run++)
            assert_int_equal(run_frame(8, how), 1);
}

TEST(a_shape_that_is_known_is_measured_before_a_first_run_that_only_queues) {
    ort->RunOptionsSetSyncStream(synchronous, lent);
    assert_int_equal(run_frame(8, SYNCHRONOUS), 1);
    OrtSessionOptions *fixed = make_options(ep_device);
    assert_ort(ort->AddFreeDimensionOverrideByName(fixed, "N", 8));
    ort->ReleaseSession(session);
    assert_ort(create_session(&all_ours, fixed, &session));
    ort->ReleaseSessionOptions(fixed);
    assert_int_equal(run_frame(8, BEHIND_OUR_WAIT), 1);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_run_that_only_queues_measures_nothing),
        cmocka_unit_test(the_first_run_that_synchronises_measures_for_all_later_ones),
        cmocka_unit_test(a_shape_that_is_known_is_measured_before_a_first_run_that_only_queues),
    };
    /* The last of the name is then the one with timelines. */
    setenv("STANDIN_CARDS", "0", 1);
    host_open();
    ep_device = find_ep_device(BERTH_EP_CUDA);
    on_gpu = true;
    reference = make_session(&all_ours, NULL);
    OrtSessionOptions *quiet = make_options(ep_device);
    assert_ort(ort->SetSessionLogSeverityLevel(quiet, ORT_LOGGING_LEVEL_FATAL));
    assert_ort(create_session(&all_ours, quiet, &session));
    assert_ort(interop->CreateExternalResourceImporterForDevice(ep_device, &importer));
    shared = share_memory(SIZE);
    timeline = make_foreign(STANDIN_SEMAPHORE, sizeof(uint64_t));
    OrtExternalSemaphoreDescriptor desc = {ORT_API_VERSION, BERTH_ORT_SEMAPHORE_TIMELINE_FD,
                                           BERTH_ORT_FD(timeline.fd)};
    assert_ort(interop->ImportSemaphore(importer, &desc, &semaphore));
    assert_ort(ort->CreateSyncStreamForEpDevice(ep_device, NULL, &stream));
    assert_ort(ort->CreateRunOptions(&options));
    assert_ort(ort->AddRunConfigEntry(options, "disable_synchronize_execution_providers", "1"));
    assert_ort(ort->CreateRunOptions(&synchronous));
    OrtKeyValuePairs *lend = NULL;
    ort->CreateKeyValuePairs(&lend);
    ort->AddKeyValuePair(lend, BERTH_ORT_STREAM_LEND, "1");
    assert_ort(ort->CreateSyncStreamForEpDevice(ep_device, lend, &lent));
    ort->ReleaseKeyValuePairs(lend);

    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    ort->ReleaseRunOptions(options);
    ort->ReleaseRunOptions(synchronous);
    ort->ReleaseSyncStream(lent);
    ort->ReleaseSyncStream(stream);
    interop->ReleaseExternalSemaphoreHandle(semaphore);
    release_foreign(timeline);
    release_shared_memory(shared);
    interop->ReleaseExternalResourceImporter(importer);
    ort->ReleaseSessionOptions(quiet);
    ort->ReleaseSession(session);
    ort->ReleaseSession(reference);
    host_close();
    return failures;
}

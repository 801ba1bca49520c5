/* Measuring and the libraries, around a wait that is pending on the GPU. One thread does all, and
 * the stand-ins abort on whatever would block. */
#include "conformance/ort/suite.h"
#include "gpu/libraries/control.h"
#include "gpu/support.h"

#include <dlfcn.h>

enum { SIZE = 1 << 16, RESULTS = 48 << 10 };

static OrtSession *session, *reference;
static OrtExternalSemaphoreHandle *semaphore;
static OrtSyncStream *stream;
static OrtRunOptions *options;
static foreign timeline;
static shared_memory shared;

static long layers_by_cudnn(void) {
    void *library = dlopen("libcudnn.so.9", RTLD_NOW | RTLD_NOLOAD);
    return library ? ((library_control *)dlsym(library, "standin_library"))->layers : 0;
}

/* Returns how many layers cuDNN has run meanwhile. */
static long run_frame(int64_t batch, bool behind_wait) {
    static uint64_t frame;
    long before = layers_by_cudnn();
    OrtValue *x = make_input(shared.handle, 0, batch);
    OrtValue *y = make_output(shared.handle, RESULTS, batch);
    fill_frame(shared.data, ++frame, batch);
    if (behind_wait)
        assert_ort(interop->WaitSemaphore(importer, semaphore, stream, 2 * frame - 1));
    assert_ort(run_model(session, options, x, y));
    assert_ort(interop->SignalSemaphore(importer, semaphore, stream, 2 * frame));
    if (behind_wait) {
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

TEST(a_plan_that_is_made_behind_a_wait_is_not_measured) {
    for (int run = 0; run < 2; run++)
        assert_int_equal(run_frame(7, true), 0);
    assert_null(dlopen("libcudnn.so.9", RTLD_NOW | RTLD_NOLOAD));
}

TEST(a_library_that_was_chosen_earlier_runs_behind_a_wait) {
    /* A wait counts as pending until the stream is next used. */
    assert_int_equal(run_frame(7, false), 0);
    assert_true(run_frame(8, false) > 1);
    for (int run = 0; run < 2; run++)
        assert_int_equal(run_frame(8, true), 1);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_plan_that_is_made_behind_a_wait_is_not_measured),
        cmocka_unit_test(a_library_that_was_chosen_earlier_runs_behind_a_wait),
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
    ort->RunOptionsSetSyncStream(options, stream);

    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    ort->ReleaseRunOptions(options);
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

#include "conformance/ort/pipeline.h"

const model_spec with_fallback[] = {
    {.nodes = {{"Atan", {"x"}, "a"}, {"Conv", {"a", "w"}, "b"}, {"Conv", {"b", "v"}, "y"}},
     .outputs = {"y"}},
    {.nodes = {{"Conv", {"x", "w"}, "a"}, {"Atan", {"a"}, "b"}, {"Conv", {"b", "v"}, "y"}},
     .outputs = {"y"}},
    {.nodes = {{"Conv", {"x", "w"}, "a"}, {"Conv", {"a", "v"}, "b"}, {"Atan", {"b"}, "y"}},
     .outputs = {"y"}},
    {.nodes = {{"Atan", {"x"}, "a"},
               {"Add", {"a", "x"}, "b"},
               {"Conv", {"b", "w"}, "c"},
               {"Conv", {"c", "v"}, "y"}},
     .outputs = {"y"}},
};

shared_semaphore share_semaphore(berth_semaphore_kind kind, int type) {
    shared_semaphore made = {make_semaphore(kind), NULL};
    int fd = export_semaphore(made.ours);
    OrtExternalSemaphoreDescriptor desc = {ORT_API_VERSION, type, BERTH_ORT_FD(fd)};
    assert_ort(interop->ImportSemaphore(importer, &desc, &made.imported));
    assert_int_equal(close_handle(fd), 0);
    return made;
}

shared_semaphore share_timeline(void) {
    return share_semaphore(BERTH_TIMELINE, BERTH_ORT_SEMAPHORE_TIMELINE_NATIVE);
}

void release_shared_semaphore(shared_semaphore shared) {
    interop->ReleaseExternalSemaphoreHandle(shared.imported);
    berth_semaphore_release(shared.ours);
}

pipeline open_pipeline(const model_spec *model, ExecutionMode mode) {
    pipeline self = {
        .reference = make_session(model, NULL),
        .ring = share_memory((size_t)SLOTS * SLOT_SIZE),
        .ready = share_timeline(),
        .done = share_timeline(),
    };
    OrtSessionOptions *options = make_options(ep_device);
    assert_ort(ort->SetSessionExecutionMode(options, mode));
    assert_ort(ort->SetInterOpNumThreads(options, 2));
    assert_ort(create_session(model, options, &self.session));
    ort->ReleaseSessionOptions(options);
    assert_ort(ort->CreateSyncStreamForEpDevice(ep_device, NULL, &self.stream));
    assert_ort(ort->CreateRunOptions(&self.queued));
    assert_ort(ort->CreateRunOptions(&self.synchronous));
    assert_ort(ort->AddRunConfigEntry(self.queued, "disable_synchronize_execution_providers", "1"));
    ort->RunOptionsSetSyncStream(self.queued, self.stream);
    ort->RunOptionsSetSyncStream(self.synchronous, self.stream);
    return self;
}

void close_pipeline(pipeline *self) {
    ort->ReleaseRunOptions(self->queued);
    ort->ReleaseRunOptions(self->synchronous);
    ort->ReleaseSyncStream(self->stream);
    ort->ReleaseSession(self->session);
    ort->ReleaseSession(self->reference);
    release_shared_memory(self->ring);
    release_shared_semaphore(self->ready);
    release_shared_semaphore(self->done);
}

static size_t slot_of(uint64_t frame) {
    return frame % SLOTS * SLOT_SIZE;
}

OrtStatus *queue_frame(const pipeline *self, uint64_t frame, const OrtRunOptions *options) {
    OrtValue *x = make_input(self->ring.handle, slot_of(frame), 1);
    OrtValue *y = make_output(self->ring.handle, slot_of(frame) + RESULT_OFFSET, 1);
    assert_ort(interop->WaitSemaphore(importer, self->ready.imported, self->stream, frame));
    OrtStatus *status = run_model(self->session, options, x, y);
    assert_ort(interop->SignalSemaphore(importer, self->done.imported, self->stream, frame));
    ort->ReleaseValue(x);
    ort->ReleaseValue(y);
    return status;
}

void produce_frame(const pipeline *self, uint64_t frame) {
    fill_frame(self->ring.data + slot_of(frame), frame, 1);
    assert_ok(berth_semaphore_signal(self->ready.ours, frame));
}

void assert_frame(const pipeline *self, uint64_t frame) {
    char result[SLOT_SIZE - RESULT_OFFSET];
    assert_ok(berth_semaphore_wait(self->done.ours, frame, PATIENCE));
    /* Taken at once: a signal that came early must not be hidden by the reference's own time. */
    memcpy(result, self->ring.data + slot_of(frame) + RESULT_OFFSET, sizeof result);
    assert_result(self->reference, "y", frame, 1, result);
}

#include "ort/trim.h"

#include "ort/allocator.h"
#include "ort/ep.h"
#include "ort/stream.h"
#include "os/thread.h"

#include <string.h>

enum { FEWEST_RUNS = 16, MOST_DOUBLINGS = 6 };
static const uint64_t second_ns = 1000000000, idle_ns = 5 * second_ns;

/* Returns whether it freed anything. */
static bool trim(berth_ort_ep *ep, uint64_t before_ns) {
    berth_ort_factory *factory = ep->factory;
    bool freed = berth_workspaces_trim(ep->options.program.workspaces, before_ns);
    if (!factory->device->has_streams)
        return freed;
    const berth_backend *backend = factory->device->backend;
    /* Freeing memory blocks forks too, and the two locks are always taken in this order. */
    berth_os_forks_block();
    pthread_rwlock_rdlock(&factory->streams_lock);
    for (berth_ort_stream *stream = factory->streams; stream; stream = stream->next)
        if (backend->stream_trim && stream->session == ep &&
            !berth_stream_is_inherited(stream->queue))
            freed |= backend->stream_trim(stream->queue, before_ns);
    pthread_rwlock_unlock(&factory->streams_lock);
    freed |= berth_ort_allocators_trim(factory, ep, before_ns);
    berth_os_forks_allow();
    return freed;
}

/* A GPU frees memory only once it is idle. Outside a run we cannot tell whether a caller's stream
 * is behind a wait of which we know nothing. */
static bool may_free_outside_a_run(berth_ort_factory *factory) {
    if (!factory->device->backend->may_synchronize)
        return true;
    pthread_rwlock_rdlock(&factory->streams_lock);
    const berth_ort_stream *stream = factory->streams;
    while (stream && !stream->made_by_caller)
        stream = stream->next;
    pthread_rwlock_unlock(&factory->streams_lock);
    return !stream;
}

static void *trim_by_time(void *argument) {
    berth_ort_ep *ep = argument;
    while (!ep->trimmer.closing) {
        uint64_t now = berth_os_now_ns();
        berth_os_forks_block();
        if (now > idle_ns && may_free_outside_a_run(ep->factory))
            trim(ep, now - idle_ns);
        berth_os_forks_allow();
        berth_os_word_sleep((berth_os_word){&ep->trimmer.closing, 0}, 0, now + second_ns);
    }
    return NULL;
}

/* Once in each process, as the thread does not survive a fork. Without it, runs still trim. */
static void start_timer(berth_ort_ep *ep) {
    berth_ort_trimmer *self = &ep->trimmer;
    /* A session with streams does not survive one either. */
    if (self->timer_process && ep->factory->device->has_streams)
        return;
    long process = berth_os_process_id();
    if (self->timer_process != process && atomic_exchange(&self->timer_process, process) != process)
        self->timer_runs =
            berth_os_thread_start("berth-trim", trim_by_time, ep, &self->timer) == BERTH_OK;
}

/* The count doubles each time that it frees something. So runs that take turns at being large and
 * small soon stop paying for fresh pages. */
static void trim_by_count(berth_ort_ep *ep) {
    berth_ort_trimmer *self = &ep->trimmer;
    unsigned doublings = self->doublings;
    if (++self->runs % (FEWEST_RUNS << doublings) == 0 &&
        trim(ep, atomic_exchange(&self->counted_since_ns, berth_os_now_ns()))) {
        self->doublings = doublings + (doublings < MOST_DOUBLINGS);
        self->runs = 0;
    }
}

OrtStatus *berth_ort_trim_note_arena(berth_ort_ep *ep, const OrtKernelContext *context) {
    if (ep->trimmer.arena_known || !ep->factory->device->computes_on_host)
        return NULL;
    OrtMemoryInfo *host = NULL;
    OrtAllocator *allocator = NULL;
    OrtAllocatorType type = OrtArenaAllocator;
    BERTH_ORT_TRY(berth_ort->CreateCpuMemoryInfo(OrtDeviceAllocator, OrtMemTypeDefault, &host));
    OrtStatus *status = berth_ort->KernelContext_GetAllocator(context, host, &allocator);
    if (!status)
        status = berth_ort->MemoryInfoGetType(allocator->Info(allocator), &type);
    berth_ort->ReleaseAllocator(allocator);
    berth_ort->ReleaseMemoryInfo(host);
    ep->trimmer.arena_off = type != OrtArenaAllocator;
    ep->trimmer.arena_known = true;
    return status;
}

void berth_ort_trim_before_run(berth_ort_ep *ep) {
    berth_workspaces_keep(ep->options.program.workspaces);
}

/* ONNX Runtime has checked the list, such as "cpu:0;gpu:0". */
static bool asks_for_shrinkage(const berth_ort_ep *ep, const OrtRunOptions *options) {
    const char *devices =
        berth_ort->GetRunConfigEntry(options, "memory.enable_memory_arena_shrinkage");
    return devices && strstr(devices, ep->factory->device->computes_on_host ? "cpu" : "gpu");
}

void berth_ort_trim_after_run(berth_ort_ep *ep, const OrtRunOptions *options) {
    if (!ep->factory->device->has_streams &&
        !berth_workspaces_have_grown(ep->options.program.workspaces))
        return;
    if (ep->trimmer.arena_off || asks_for_shrinkage(ep, options)) {
        trim(ep, BERTH_END_OF_TIME);
        return;
    }
    start_timer(ep);
    trim_by_count(ep);
}

void berth_ort_trim_close(berth_ort_ep *ep) {
    berth_ort_trimmer *self = &ep->trimmer;
    self->closing = 1;
    if (self->timer_runs && self->timer_process == berth_os_process_id()) {
        berth_os_word_wake_all((berth_os_word){&self->closing, 0}, 0);
        pthread_join(self->timer, NULL);
    }
    /* The caller's streams and the environment's allocator stay. */
    if (may_free_outside_a_run(ep->factory))
        trim(ep, berth_os_now_ns());
}

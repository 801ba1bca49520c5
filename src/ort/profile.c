#include "ort/profile.h"

#include "ort/run.h"
#include "os/thread.h"
#include "os/wait.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* As many as ONNX Runtime itself keeps by default. */
enum { MOST_EVENTS = 1000 * 1000 };

typedef struct berth_ort_profiler {
    berth_ort_profiler_25 base;
    int64_t origin_ns; /* of the profile, on our clock */
    pthread_mutex_t lock;
    struct OrtProfilingEvent **events;
    size_t count, capacity;
} profiler;

static void clear_events(profiler *self) {
    while (self->count > 0)
        BERTH_ORT_EP_API_25(berth_ort_ep_api)->ReleaseProfilingEvent(self->events[--self->count]);
}

static void ORT_API_CALL release(berth_ort_profiler_25 *base) {
    profiler *self = (profiler *)base;
    clear_events(self);
    free(self->events);
    pthread_mutex_destroy(&self->lock);
    free(self);
}

static OrtStatus *ORT_API_CALL start(berth_ort_profiler_25 *base, int64_t offset_ns) {
    profiler *self = (profiler *)base;
    self->origin_ns = (int64_t)berth_os_now_ns() - offset_ns;
    return NULL;
}

/* ONNX Runtime calls this on the thread that then runs the node. */
static OrtStatus *ORT_API_CALL enter_event(berth_ort_profiler_25 *base, uint64_t id) {
    (void)id;
    berth_ort_this_thread()->profiler = (profiler *)base;
    return NULL;
}

static OrtStatus *ORT_API_CALL leave_event(berth_ort_profiler_25 *base, uint64_t id,
                                           const struct OrtProfilingEvent *event) {
    (void)base;
    (void)id;
    (void)event;
    berth_ort_this_thread()->profiler = NULL;
    return NULL;
}

static OrtStatus *ORT_API_CALL end(berth_ort_profiler_25 *base,
                                   struct OrtProfilingEventsContainer *container) {
    profiler *self = (profiler *)base;
    pthread_mutex_lock(&self->lock);
    OrtStatus *status =
        self->count
            ? BERTH_ORT_EP_API_25(berth_ort_ep_api)
                  ->ProfilingEventsContainer_AddEvents(
                      container, (const struct OrtProfilingEvent *const *)self->events, self->count)
            : NULL;
    clear_events(self);
    pthread_mutex_unlock(&self->lock);
    return status;
}

OrtStatus *ORT_API_CALL berth_ort_profiler_create(OrtEp *ep, berth_ort_profiler_25 **result) {
    (void)ep;
    profiler *self = malloc(sizeof *self);
    if (!self)
        return berth_ort_error(BERTH_NO_MEMORY());
    *self =
        (profiler){{berth_ort_version_up_to_25(), release, start, enter_event, leave_event, end},
                   .lock = PTHREAD_MUTEX_INITIALIZER};
    *result = &self->base;
    return NULL;
}

bool berth_ort_profile_is_on(void) {
    return berth_ort_this_thread()->profiler != NULL;
}

static bool has_room(profiler *self) {
    if (self->count == self->capacity && self->capacity < MOST_EVENTS) {
        size_t capacity = 2 * self->capacity + 256;
        struct OrtProfilingEvent **events =
            realloc(self->events, capacity * sizeof(struct OrtProfilingEvent *));
        self->events = events ? events : self->events;
        self->capacity = events ? capacity : self->capacity;
    }
    return self->count < self->capacity;
}

/* A profile that lacks an event is better than a run that fails for it. */
void berth_ort_profile_layer(const berth_layer_report *layer) {
    enum { NS_PER_US = 1000 };
    profiler *self = berth_ort_this_thread()->profiler;
    if (!self)
        return;
    int64_t start_us = ((int64_t)layer->start_ns - self->origin_ns) / NS_PER_US;
    int64_t end_us = ((int64_t)layer->end_ns - self->origin_ns) / NS_PER_US;
    /* Some versions of ONNX Runtime write names into their JSON unescaped. */
    char name[256];
    (void)snprintf(name, sizeof name, "%s", layer->name);
    size_t length = strlen(name);
    bool cut = layer->name[length] != '\0';
    for (size_t i = 0; i < length; i++)
        if (name[i] == '"' || name[i] == '\\' || (unsigned char)name[i] < ' ' ||
            (cut && name[i] & 0x80))
            name[i] = '_';
    struct OrtProfilingEvent *event = NULL;
    pthread_mutex_lock(&self->lock);
    if (has_room(self))
        berth_ort->ReleaseStatus(
            BERTH_ORT_EP_API_25(berth_ort_ep_api)
                ->CreateProfilingEvent(BERTH_ORT_KERNEL_EVENT, (int32_t)berth_os_process_id(), -1,
                                       name, start_us, end_us - start_us,
                                       (const char *[]){"kernel"}, &layer->kernel, 1, &event));
    if (event)
        self->events[self->count++] = event;
    pthread_mutex_unlock(&self->lock);
}

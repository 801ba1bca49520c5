#include "ort/bridge.h"

#include "core/semaphore.h"

#include <berth/ort.h>

#include <stdlib.h>

/* One ID's timelines, and the stream that waits for and signals them. */
typedef struct berth_ort_bridge {
    struct berth_ort_bridge *next;
    const void *session;
    uint64_t id;
    berth_semaphore *turns, *receipts;
    berth_ort_stream *stream;
    const berth_ort_run *run; /* that is using it now */
    uint64_t value;           /* that it waits for */
} bridge;

/* The numbers of the entry. */
enum { ID, TURNS, RECEIPTS, VALUE, NUMBERS };

/* Those of all sessions. A run that has no stream would fail with any that has used its
 * memory, so each run first closes those that have failed. */
static struct {
    pthread_mutex_t lock;
    bridge *first;
    atomic_bool any;
} bridges = {.lock = PTHREAD_MUTEX_INITIALIZER};

static void free_bridges(bridge *self) {
    while (self) {
        bridge *next = self->next;
        if (self->stream)
            self->stream->base.Release(&self->stream->base);
        berth_semaphore_release(self->turns);
        berth_semaphore_release(self->receipts);
        free(self);
        self = next;
    }
}

/* Takes the session's bridge with that id off the list. With no id, closes all of the session's. */
static bridge *take(const void *session, const uint64_t *id) {
    if (!atomic_load(&bridges.any))
        return NULL;
    bridge *found = NULL;
    bridge *ended = NULL;
    pthread_mutex_lock(&bridges.lock);
    for (bridge **link = &bridges.first; *link;) {
        bridge *each = *link;
        bool ours = each->session == session;
        bool wanted = ours && id && each->id == *id && !each->run && !found;
        bool over = (ours && !id) || (!each->run && berth_semaphore_wait(each->turns, UINT64_MAX,
                                                                         0) != BERTH_TIMEOUT);
        if (!wanted && !over) {
            link = &each->next;
            continue;
        }
        *link = each->next;
        each->next = wanted ? NULL : ended;
        *(wanted ? &found : &ended) = each;
    }
    atomic_store(&bridges.any, bridges.first != NULL);
    pthread_mutex_unlock(&bridges.lock);
    free_bridges(ended);
    return found;
}

void berth_ort_bridges_close(const void *session) {
    take(session, NULL);
}

static OrtStatus *import_timeline(uint64_t handle, berth_semaphore **timeline) {
    return berth_ort_status(BERTH_IN_CONTEXT(
        berth_futex_semaphore_import((berth_handle)handle, BERTH_TIMELINE, timeline),
        BERTH_ORT_RUN_BRIDGE));
}

static OrtStatus *open_bridge(bridge *self, berth_ort_factory *factory, const uint64_t *numbers) {
    BERTH_ORT_TRY(import_timeline(numbers[TURNS], &self->turns));
    BERTH_ORT_TRY(import_timeline(numbers[RECEIPTS], &self->receipts));
    OrtSyncStreamImpl *stream = NULL;
    BERTH_ORT_TRY(berth_ort_stream_create(factory, NULL, BERTH_ORT_CALLERS_STREAM, &stream));
    self->stream = (berth_ort_stream *)stream;
    return NULL;
}

static berth_status read_entry(const char *entry, uint64_t numbers[NUMBERS]) {
    const char *next = entry;
    for (int i = 0; i < NUMBERS; i++) {
        char *end = NULL;
        numbers[i] = strtoull(next, &end, 10);
        if (*next < '0' || *next > '9' || *end != (i < VALUE ? ' ' : '\0'))
            return BERTH_FAIL(BERTH_INVALID_ARGUMENT,
                              BERTH_ORT_RUN_BRIDGE " is \"%s\", not \"ID TURNS RECEIPTS VALUE\"",
                              entry);
        next = end + 1;
    }
    return BERTH_OK;
}

OrtStatus *berth_ort_bridge_begin(const berth_ort_run *run, const char *entry,
                                  berth_ort_stream **stream) {
    if (!entry) {
        take(NULL, NULL);
        return NULL;
    }
    uint64_t numbers[NUMBERS];
    BERTH_ORT_TRY(berth_ort_status(read_entry(entry, numbers)));
    bridge *self = take(run->ep, &numbers[ID]);
    if (!self && !(self = calloc(1, sizeof *self)))
        return berth_ort_error(BERTH_NO_MEMORY());
    OrtStatus *status = self->stream ? NULL : open_bridge(self, run->ep->factory, numbers);
    if (!status)
        status = berth_ort_status(berth_ort_usage_wait(
            self->stream, (berth_semaphore_point){self->turns, numbers[VALUE]}));
    if (status) {
        free_bridges(self);
        return status;
    }
    *stream = self->stream;
    pthread_mutex_lock(&bridges.lock);
    self->session = run->ep;
    self->id = numbers[ID];
    self->run = run;
    self->value = numbers[VALUE];
    self->next = bridges.first;
    bridges.first = self;
    atomic_store(&bridges.any, true);
    pthread_mutex_unlock(&bridges.lock);
    return NULL;
}

/* With the lock held. Frees the run's bridge for the next run. NULL if it has been closed. */
static bridge *leave(const berth_ort_run *run) {
    bridge *self = bridges.first;
    while (self && self->run != run)
        self = self->next;
    if (self)
        self->run = NULL;
    return self;
}

berth_status berth_ort_bridge_end(const berth_ort_run *run) {
    berth_status status = BERTH_OK;
    pthread_mutex_lock(&bridges.lock);
    bridge *self = leave(run);
    if (self)
        status = berth_stream_signal(self->stream->queue,
                                     &(berth_semaphore_point){self->turns, self->value + 1}, 1);
    if (self && status == BERTH_OK)
        status = berth_semaphore_signal(self->receipts, self->value);
    pthread_mutex_unlock(&bridges.lock);
    return status;
}

void berth_ort_bridge_release(const berth_ort_run *run) {
    pthread_mutex_lock(&bridges.lock);
    leave(run);
    pthread_mutex_unlock(&bridges.lock);
}

#include "ort/host_imports.h"

#include "ort/run.h"
#include "os/file.h"

#include <stdlib.h>

/* A dma-buf or an input-only import, on which a tensor exists. */
typedef struct import {
    struct import *next;
    berth_memory *memory;
    size_t tensors;
    bool writable;
    uint64_t mark;
} import;

static atomic_size_t tensor_count;
static pthread_rwlock_t lock = PTHREAD_RWLOCK_INITIALIZER;
static import *_Atomic imports;
static size_t writing_runs;
static uint64_t writes_found;

static bool is_on_host(const berth_memory *memory) {
    return memory && !memory->device->has_streams;
}

static bool needs_guard(const berth_memory *memory) {
    return is_on_host(memory) && (memory->dma_buf || memory->copy_on_write);
}

berth_status berth_ort_host_imports_add(berth_memory *memory) {
    if (needs_guard(memory)) {
        pthread_rwlock_wrlock(&lock);
        import *found = imports;
        while (found && found->memory != memory)
            found = found->next;
        if (!found && (found = malloc(sizeof *found))) {
            *found = (import){.next = imports, .memory = memory};
            imports = found;
        }
        if (found)
            found->tensors++;
        pthread_rwlock_unlock(&lock);
        if (!found)
            return BERTH_NO_MEMORY();
    }
    tensor_count += is_on_host(memory);
    return BERTH_OK;
}

/* Both with the lock held for writing. */

static void allow_writing(import *self, bool allow) {
    if (self->memory->copy_on_write && self->writable != allow &&
        berth_os_private_allow_writing(self->memory->address, self->memory->size, allow) ==
            BERTH_OK)
        self->writable = allow;
}

static void undo_writes(import *self) {
    if (self->writable)
        writes_found +=
            berth_os_private_revert(self->memory->address, self->memory->size, &self->mark);
}

void berth_ort_host_imports_remove(const berth_memory *memory) {
    tensor_count -= is_on_host(memory);
    if (!needs_guard(memory))
        return;
    pthread_rwlock_wrlock(&lock);
    import *before = NULL;
    import *found = imports;
    for (; found->memory != memory; found = found->next)
        before = found;
    if (--found->tensors == 0) {
        undo_writes(found);
        allow_writing(found, false);
        if (before)
            before->next = found->next;
        else
            imports = found->next;
        free(found);
    }
    pthread_rwlock_unlock(&lock);
}

bool berth_ort_host_imports_exist(void) {
    return tensor_count > 0;
}

static berth_status sync_all(bool begin) {
    berth_status first = BERTH_OK;
    pthread_rwlock_rdlock(&lock);
    for (const import *each = imports; each; each = each->next) {
        berth_status status = (begin ? berth_memory_begin_access : berth_memory_end_access)(
            each->memory, !each->memory->read_only);
        first = first == BERTH_OK ? status : first;
    }
    pthread_rwlock_unlock(&lock);
    return first;
}

static bool has_foreign_output(const berth_ort_ep *ep) {
    return !berth_ort_results_are_all_marked(&ep->results);
}

void berth_ort_host_imports_begin(const berth_ort_ep *ep, berth_ort_import_guard *guard) {
    if (!imports || !(ep->declined_a_node || has_foreign_output(ep)))
        return;
    guard->syncs = !berth_ort_host_imports_are_synced();
    if (guard->syncs)
        guard->sync_status = sync_all(true);
    guard->allows_writes = has_foreign_output(ep);
    if (!guard->allows_writes)
        return;
    pthread_rwlock_wrlock(&lock);
    writing_runs++;
    guard->writes_found_before = writes_found;
    for (import *each = imports; each; each = each->next)
        allow_writing(each, true);
    pthread_rwlock_unlock(&lock);
}

/* Runs at the same time cannot tell whose write it was, so they all fail. */
static berth_status end_writing(uint64_t found_before) {
    pthread_rwlock_wrlock(&lock);
    writing_runs--;
    for (import *each = imports; each; each = each->next) {
        undo_writes(each);
        if (writing_runs == 0)
            allow_writing(each, false);
    }
    bool written = writes_found != found_before;
    pthread_rwlock_unlock(&lock);
    if (!written)
        return BERTH_OK;
    return BERTH_FAIL(BERTH_INVALID_ARGUMENT,
                      "an output lies in memory that was imported read-only, which is unchanged");
}

berth_status berth_ort_host_imports_end(berth_ort_import_guard *guard) {
    berth_ort_import_guard begun = *guard;
    *guard = (berth_ort_import_guard){0};
    berth_status synced = begun.syncs ? sync_all(false) : BERTH_OK;
    if (begun.allows_writes)
        BERTH_TRY(end_writing(begun.writes_found_before));
    if (begun.sync_status != BERTH_OK)
        return BERTH_FAIL(begun.sync_status,
                          "cannot synchronise an imported dma-buf before the run");
    return synced;
}

bool berth_ort_host_imports_are_synced(void) {
    const berth_ort_run *run = berth_ort_this_thread()->run;
    while (run && !run->imports.syncs)
        run = run->outer;
    return run != NULL;
}

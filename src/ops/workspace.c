#include "ops/workspace.h"

#include "core/object.h"
#include "os/cpu.h"
#include "os/file.h"

#include <stdlib.h>

enum { SLOTS = 64 };

typedef struct berth_workspace_slot {
    atomic_bool taken;
    _Atomic uint64_t needed_ns;
    char *bytes;
    size_t capacity;
} slot;

struct berth_workspaces {
    berth_references references;
    atomic_bool grown, discarding;
    slot slots[SLOTS];
};

berth_status berth_workspaces_create(berth_workspaces **pool) {
    *pool = calloc(1, sizeof **pool);
    if (!*pool)
        return BERTH_NO_MEMORY();
    (*pool)->references = 1;
    for (size_t i = 0; i < SLOTS; i++)
        (*pool)->slots[i].needed_ns = BERTH_END_OF_TIME;
    return BERTH_OK;
}

void berth_workspaces_retain(berth_workspaces *pool) {
    if (pool)
        berth_references_add(&pool->references);
}

void berth_workspaces_release(berth_workspaces *pool) {
    if (!pool || !berth_references_drop(&pool->references))
        return;
    for (size_t i = 0; i < SLOTS; i++)
        berth_os_pages_unmap(pool->slots[i].bytes, pool->slots[i].capacity);
    free(pool);
}

static berth_status grow(berth_workspace *workspace) {
    enum { HUGE_PAGE = 2 << 20 };
    /* Inputs that grow a little each time don't get new pages each time. */
    size_t size = workspace->used + (workspace->bytes ? workspace->used / 2 : 1);
    if (size > HUGE_PAGE / 2)
        size = (size + HUGE_PAGE - 1) / HUGE_PAGE * HUGE_PAGE;
    berth_os_pages_unmap(workspace->bytes, workspace->capacity);
    workspace->bytes = NULL;
    workspace->capacity = 0;
    void *pages = NULL;
    BERTH_TRY(berth_os_pages_allocate(size, &pages));
    berth_os_pages_prefer_huge(pages, size);
    workspace->bytes = pages;
    workspace->capacity = size;
    return BERTH_OK;
}

berth_status berth_workspace_take(berth_workspaces *pool, size_t bytes,
                                  berth_workspace *workspace) {
    *workspace = (berth_workspace){.used = bytes};
    /* The first that is free, so that those which only a burst of runs needed grow old. */
    for (slot *each = pool->slots; each < pool->slots + SLOTS && !workspace->slot; each++)
        if (!atomic_exchange(&each->taken, true))
            *workspace = (berth_workspace){each->bytes, each->capacity, bytes, each};
    berth_status status =
        workspace->bytes && workspace->capacity >= bytes ? BERTH_OK : grow(workspace);
    if (status != BERTH_OK)
        berth_workspace_return(pool, workspace);
    return status;
}

static bool trim_slot(slot *self, uint64_t before_ns) {
    /* One that is needed is not taken even for a moment, as a run would then make another. */
    if (self->needed_ns >= before_ns || atomic_exchange(&self->taken, true))
        return false;
    berth_os_pages_unmap(self->bytes, self->capacity);
    self->bytes = NULL;
    self->capacity = 0;
    self->needed_ns = BERTH_END_OF_TIME;
    self->taken = false;
    return true;
}

void berth_workspace_return(berth_workspaces *pool, const berth_workspace *workspace) {
    slot *home = workspace->slot;
    if (!home) {
        berth_os_pages_unmap(workspace->bytes, workspace->capacity);
        return;
    }
    uint64_t needed_ns = berth_spare_time(home->needed_ns, workspace->capacity, workspace->used);
    if (needed_ns != BERTH_END_OF_TIME && !pool->grown)
        pool->grown = true;
    home->bytes = workspace->bytes;
    home->capacity = workspace->capacity;
    atomic_store_explicit(&home->needed_ns, needed_ns, memory_order_relaxed);
    home->taken = false;
    if (pool->discarding)
        trim_slot(home, BERTH_END_OF_TIME);
}

bool berth_workspaces_have_grown(const berth_workspaces *pool) {
    return pool->grown;
}

bool berth_workspaces_trim(berth_workspaces *pool, uint64_t before_ns) {
    if (before_ns == BERTH_END_OF_TIME)
        pool->discarding = true;
    bool freed = false;
    for (size_t i = 0; i < SLOTS; i++)
        freed |= trim_slot(&pool->slots[i], before_ns);
    return freed;
}

void berth_workspaces_keep(berth_workspaces *pool) {
    if (pool->discarding)
        pool->discarding = false;
}

/* Berth's own semaphores: a few words of shared memory, laid out as in docs/shared-memory.md.
 *
 * Any process that holds one may write anything to it or die at any instruction. So nothing read
 * from it is used as an address or a length, and nobody ever holds a lock in it. */
#include "core/semaphore.h"
#include "os/file.h"
#include "os/wait.h"

#include <inttypes.h>
#include <stdalign.h>
#include <stdlib.h>
#include <string.h>

enum { LAYOUT_VERSION = 1, REASON_CAPACITY = 384 };
enum {
    /* Longer than it takes to wake a sleeping peer, so that a quick answer finds us awake. */
    SPIN_NS = 50 * 1000,
    /* After this many spins in vain we sleep at once, and only try again now and then. */
    SPIN_MISSES = 4,
    SPIN_RETRY = 32,
    /* A peer that dies between its store and its wake leaves us asleep for at most this long. */
    RECHECK_NS = 100 * 1000 * 1000,
};

#define MAGIC "berthsem"
#define MUTEX_HELD UINT64_MAX

typedef struct header {
    char magic[8];
    uint32_t version;
    uint32_t kind;
    uint64_t wake_name;
} header;

typedef struct shared_state {
    header header;
    char unused[40];
    /* What moves has a cache line to itself. */
    alignas(64) _Atomic uint64_t value;
    _Atomic uint32_t wake_word; /* odd while somebody sleeps on it */
    _Atomic uint32_t failure;   /* a berth_status */
    char also_unused[48];
    _Atomic char reason[REASON_CAPACITY];
} shared_state;

_Static_assert(offsetof(shared_state, value) == 64 && offsetof(shared_state, reason) == 128 &&
                   sizeof(shared_state) == 512,
               "the layout is published");

typedef struct futex_semaphore {
    berth_semaphore base;
    shared_state *state;
    berth_handle file; /* none where the state is on the heap */
    berth_os_word wake_word;
    /* What we have seen stays true for us, whatever a peer writes afterwards. */
    _Atomic uint64_t highest;
    _Atomic uint32_t failure;
    _Atomic uint32_t spin_misses;
} futex_semaphore;

static const char *kind_name(uint32_t kind) {
    static const char *const names[] = {"an unknown kind", "a timeline", "a binary semaphore",
                                        "a keyed mutex"};
    return names[kind < BERTH_COUNT_OF(names) ? kind : 0];
}

/* Returns what the counter held before. */
static uint64_t raise_to(_Atomic uint64_t *counter, uint64_t value) {
    uint64_t old = atomic_load(counter);
    while (old < value && !atomic_compare_exchange_weak(counter, &old, value)) {
    }
    return old;
}

static uint64_t read_timeline(futex_semaphore *self) {
    uint64_t value = atomic_load(&self->state->value);
    uint64_t highest = raise_to(&self->highest, value);
    return value > highest ? value : highest;
}

static berth_status read_failure(futex_semaphore *self) {
    uint32_t failure = atomic_load(&self->failure);
    if (!failure && (failure = atomic_load(&self->state->failure)))
        atomic_store(&self->failure, failure);
    if (!failure)
        return BERTH_OK;
    return failure == BERTH_DISCONNECTED ? BERTH_DISCONNECTED : BERTH_FAILED;
}

static berth_status report_failure(const futex_semaphore *self, berth_status failure) {
    char reason[REASON_CAPACITY] = "";
    for (size_t i = 0; i + 1 < sizeof reason && (reason[i] = self->state->reason[i]); i++)
        if (reason[i] < ' ' || reason[i] > '~')
            reason[i] = '?'; /* a peer's text ends up on terminals */
    return BERTH_FAIL(failure, "the semaphore has failed: %s", reason);
}

static bool take(futex_semaphore *self, uint64_t value) {
    if (self->base.kind == BERTH_TIMELINE)
        return read_timeline(self) >= value;
    bool binary = self->base.kind == BERTH_BINARY;
    uint64_t expected = binary ? 1 : value;
    /* Reading first keeps a spinner from taking the cache line away from the signaller. */
    return atomic_load(&self->state->value) == expected &&
           atomic_compare_exchange_strong(&self->state->value, &expected, binary ? 0 : MUTEX_HELD);
}

/* BERTH_TIMEOUT stands for "not yet". */
static berth_status try_wait(futex_semaphore *self, uint64_t value) {
    /* In this order, a signal that came before the failure is never missed. */
    berth_status failure = read_failure(self);
    if (take(self, value))
        return BERTH_OK;
    return failure == BERTH_OK ? BERTH_TIMEOUT : report_failure(self, failure);
}

static berth_status spin(futex_semaphore *self, uint64_t value, uint64_t deadline_ns) {
    uint32_t misses = atomic_load_explicit(&self->spin_misses, memory_order_relaxed);
    berth_status status = BERTH_TIMEOUT;
    uint64_t now = berth_os_now_ns();
    if (now >= deadline_ns)
        return status;
    if (misses < SPIN_MISSES || misses % SPIN_RETRY == 0) {
        uint64_t end = deadline_ns - now < SPIN_NS ? deadline_ns : now + SPIN_NS;
        for (unsigned turn = 1; status == BERTH_TIMEOUT; turn++) {
            if (turn % 16 == 0 && berth_os_now_ns() >= end)
                break;
            berth_os_pause();
            status = try_wait(self, value);
        }
    }
    atomic_store_explicit(&self->spin_misses, status == BERTH_TIMEOUT ? misses + 1 : 0,
                          memory_order_relaxed);
    return status;
}

static berth_status wait_for(berth_semaphore *semaphore, uint64_t value, berth_wait_limit limit) {
    futex_semaphore *self = (futex_semaphore *)semaphore;
    berth_status status = try_wait(self, value);
    if (status == BERTH_TIMEOUT)
        status = spin(self, value, limit.deadline_ns);
    while (status == BERTH_TIMEOUT) {
        uint64_t now = berth_os_now_ns();
        if (now >= limit.deadline_ns)
            break;
        /* We announce, then look; a signaller stores, then looks. One of us sees the other. */
        uint32_t word = atomic_fetch_or(&self->state->wake_word, 1) | 1;
        bool cancelled = limit.cancelled && atomic_load(limit.cancelled);
        status = try_wait(self, value);
        if (status != BERTH_TIMEOUT || cancelled)
            break;
        bool recheck = self->file != BERTH_NO_HANDLE && limit.deadline_ns - now > RECHECK_NS;
        berth_os_word_sleep(self->wake_word, word, recheck ? now + RECHECK_NS : limit.deadline_ns);
        status = try_wait(self, value);
    }
    return status;
}

static void wake_sleepers(berth_semaphore *semaphore) {
    berth_os_word word = ((futex_semaphore *)semaphore)->wake_word;
    if (atomic_load(word.address) & 1)
        berth_os_word_wake_all(word, atomic_fetch_add(word.address, 1));
}

static berth_status store_signal(futex_semaphore *self, uint64_t value) {
    _Atomic uint64_t *word = &self->state->value;
    if (self->base.kind == BERTH_BINARY) {
        atomic_store(word, 1);
    } else if (self->base.kind == BERTH_KEYED_MUTEX) {
        if (!atomic_compare_exchange_strong(word, &(uint64_t){MUTEX_HELD}, value))
            return BERTH_FAIL(BERTH_INVALID_ARGUMENT, "nobody holds the keyed mutex");
    } else {
        BERTH_TRY(berth_timeline_check_rise(atomic_load(&self->highest), value));
        BERTH_TRY(berth_timeline_check_rise(raise_to(word, value), value));
        raise_to(&self->highest, value);
    }
    return BERTH_OK;
}

static berth_status signal_with(berth_semaphore *semaphore, uint64_t value) {
    futex_semaphore *self = (futex_semaphore *)semaphore;
    berth_status failure = read_failure(self);
    if (failure != BERTH_OK)
        return report_failure(self, failure);
    BERTH_TRY(store_signal(self, value));
    wake_sleepers(semaphore);
    return BERTH_OK;
}

static berth_status read_value(berth_semaphore *semaphore, uint64_t *value) {
    *value = read_timeline((futex_semaphore *)semaphore);
    return BERTH_OK;
}

static void fail(berth_semaphore *semaphore, berth_status status, const char *reason) {
    futex_semaphore *self = (futex_semaphore *)semaphore;
    if (read_failure(self) != BERTH_OK)
        return;
    size_t length = strnlen(reason, REASON_CAPACITY - 1);
    for (size_t i = 0; i < length; i++)
        self->state->reason[i] = reason[i];
    self->state->reason[length] = '\0';
    atomic_store(&self->failure, status);
    atomic_store(&self->state->failure, status);
    wake_sleepers(semaphore);
}

static berth_status export_handle(const berth_semaphore *semaphore, berth_handle *handle) {
    return berth_os_handle_duplicate(((const futex_semaphore *)semaphore)->file, handle);
}

static void destroy(berth_semaphore *semaphore) {
    futex_semaphore *self = (futex_semaphore *)semaphore;
    if (self->file == BERTH_NO_HANDLE)
        berth_os_heap_free_aligned(self->state);
    else
        berth_os_pages_unmap(self->state, sizeof *self->state);
    berth_os_handle_close(self->file);
    free(self);
}

static const berth_semaphore_ops futex_ops = {
    .wait = wait_for,
    .signal = signal_with,
    .value = read_value,
    .fail = fail,
    .interrupt = wake_sleepers,
    .export_handle = export_handle,
    .destroy = destroy,
};

/* Takes the file, also on failure. */
static berth_status wrap(berth_handle file, header what, berth_semaphore **result) {
    futex_semaphore *self = malloc(sizeof *self);
    if (!self) {
        berth_os_handle_close(file);
        return BERTH_NO_MEMORY();
    }
    *self = (futex_semaphore){.base = {1, &futex_ops, what.kind, NULL}, .file = file};
    void *state = NULL;
    berth_status status = BERTH_OK;
    if (file != BERTH_NO_HANDLE)
        status = berth_os_file_map(file, sizeof *self->state, true, &state);
    else if ((state = berth_os_heap_allocate_aligned(alignof(shared_state), sizeof *self->state)))
        memset(state, 0, sizeof *self->state);
    else
        status = BERTH_NO_MEMORY();
    self->state = state;
    if (status != BERTH_OK) {
        destroy(&self->base);
        return status;
    }
    self->wake_word = (berth_os_word){&self->state->wake_word, what.wake_name};
    *result = &self->base;
    return BERTH_OK;
}

berth_status berth_futex_semaphore_create(berth_semaphore_kind kind, bool shared,
                                          berth_semaphore **semaphore) {
    berth_handle file = BERTH_NO_HANDLE;
    header made = {MAGIC, LAYOUT_VERSION, kind, 0};
    if (shared) {
        BERTH_TRY(berth_os_word_name_create(&made.wake_name));
        BERTH_TRY(berth_os_file_create("berth-semaphore", sizeof(shared_state), &file));
    }
    BERTH_TRY(wrap(file, made, semaphore));
    ((futex_semaphore *)*semaphore)->state->header = made;
    return BERTH_OK;
}

static bool read_header(berth_handle handle, berth_os_file_info *info, header *found) {
    return berth_os_file_inspect(handle, info) == BERTH_OK && info->size >= sizeof(shared_state) &&
           berth_os_file_read(handle, 0, found, sizeof *found) &&
           memcmp(found->magic, MAGIC, sizeof found->magic) == 0;
}

bool berth_futex_semaphore_recognise(berth_handle handle) {
    return read_header(handle, &(berth_os_file_info){0}, &(header){0});
}

berth_status berth_futex_semaphore_import(berth_handle handle, berth_semaphore_kind kind,
                                          berth_semaphore **semaphore) {
    berth_os_file_info info;
    header found;
    if (!read_header(handle, &info, &found))
        return BERTH_FAIL(BERTH_INVALID_ARGUMENT, "handle %" PRIdPTR " is not a Berth semaphore",
                          handle);
    if (found.version != LAYOUT_VERSION)
        return BERTH_FAIL(BERTH_UNSUPPORTED, "the semaphore's layout is version %u; ours is %d",
                          found.version, LAYOUT_VERSION);
    if (found.kind != (uint32_t)kind)
        return BERTH_FAIL(BERTH_INVALID_ARGUMENT, "type asks for %s, but handle %" PRIdPTR " is %s",
                          kind_name(kind), handle, kind_name(found.kind));
    if (!info.sealed || !info.writable)
        return BERTH_FAIL(BERTH_INVALID_ARGUMENT, "semaphore handle %" PRIdPTR " is not %s", handle,
                          info.sealed ? "writable" : "sealed against shrinking");
    berth_handle file = BERTH_NO_HANDLE;
    BERTH_TRY(berth_os_handle_duplicate(handle, &file));
    return wrap(file, found, semaphore);
}

/* The folder that `cache_dir` names: one file for each group of weights or record of tuning, named
 * by the first half of its key. Files with other names are never counted or touched. */
#ifndef BERTH_WEIGHTS_CACHE_H
#define BERTH_WEIGHTS_CACHE_H

#include "os/folder.h"

#define BERTH_CACHE_SUFFIX ".berth-weights"
#define BERTH_CACHE_TUNING_SUFFIX ".berth-tuning"
/* The holder of the lock may write the draft, so any draft that it finds was left by a crash. */
#define BERTH_CACHE_LOCK "berth-weights.lock"
#define BERTH_CACHE_DRAFT "berth-weights.draft"

enum { BERTH_CACHE_KEY_DIGITS = 32 };

typedef struct berth_cache_entry {
    char name[BERTH_CACHE_KEY_DIGITS + sizeof BERTH_CACHE_SUFFIX];
    uint64_t bytes;
    int64_t used_ns; /* when it was last loaded, since 1970 */
    bool is_tuning;
} berth_cache_entry;

typedef struct berth_cache_list {
    berth_cache_entry *entries; /* the longest unused first */
    size_t count, capacity;
    uint64_t bytes;
} berth_cache_list;

/* `list` starts zeroed. Its entries are the caller's to free, also on failure. */
berth_status berth_cache_read(berth_handle folder, berth_cache_list *list);
/* Removes entries that no process holds until `bytes` more fit in `limit`. Needs the lock. */
berth_status berth_cache_make_room(berth_handle folder, uint64_t bytes, uint64_t limit);

#endif

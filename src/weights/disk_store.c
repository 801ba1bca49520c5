/* Groups in the cache folder. A file that a power cut has torn fails its checksum, so nothing
 * here waits for the disk. */
#include "weights/cache.h"
#include "weights/store.h"

#include <stdio.h>
#include <string.h>

typedef struct location {
    berth_handle folder;
    berth_cache_entry entry;
} location;

static bool find(const berth_weight_group *group, const location *at, void **memory) {
    void *found = NULL;
    if (berth_os_folder_map(at->folder, at->entry.name, group->bytes, &found) == BERTH_OK &&
        berth_weight_group_is_intact(group, found)) {
        *memory = found;
        return true;
    }
    berth_os_pages_unmap(found, group->bytes);
    return false;
}

static berth_status write_file(const berth_weight_group *group, const location *at,
                               uint64_t limit) {
    BERTH_TRY(berth_os_folder_remove(at->folder, at->entry.name));
    BERTH_TRY(berth_cache_make_room(at->folder, group->bytes, limit));
    /* Not packed straight into a mapped file, where a full disk would raise SIGBUS. */
    void *pages = NULL;
    berth_status status = berth_weight_group_pack_privately(group, &pages);
    if (status == BERTH_OK) {
        berth_weight_group_write_trailer(group, pages);
        status = berth_os_folder_write(at->folder, BERTH_CACHE_DRAFT, at->entry.name, pages,
                                       group->bytes);
    }
    berth_os_pages_unmap(pages, group->bytes);
    return status;
}

static berth_status find_or_write(const berth_weight_group *group, const location *at,
                                  uint64_t limit, void **memory, bool *packed) {
    if (find(group, at, memory))
        return BERTH_OK;
    berth_handle lock = BERTH_NO_HANDLE;
    BERTH_TRY(berth_os_folder_lock(at->folder, BERTH_CACHE_LOCK, &lock));
    *packed = !find(group, at, memory);
    berth_status status = *packed ? write_file(group, at, limit) : BERTH_OK;
    if (*packed && status == BERTH_OK)
        status = berth_os_folder_map(at->folder, at->entry.name, group->bytes, memory);
    berth_os_handle_close(lock);
    return status;
}

static berth_status locate(const berth_weight_group *group, const char *folder, location *at) {
    *at = (location){.folder = BERTH_NO_HANDLE};
    for (size_t i = 0; i < BERTH_CACHE_KEY_DIGITS / 2; i++)
        (void)snprintf(at->entry.name + 2 * i, 3, "%02x", group->key.bytes[i]);
    (void)snprintf(at->entry.name + BERTH_CACHE_KEY_DIGITS, sizeof BERTH_CACHE_SUFFIX, "%s",
                   group->is_tuning ? BERTH_CACHE_TUNING_SUFFIX : BERTH_CACHE_SUFFIX);
    return berth_os_folder_open(folder, true, &at->folder);
}

berth_status berth_weight_store_on_disk(const berth_weight_group *group,
                                        const berth_weight_options *options, void **memory,
                                        bool *packed) {
    location at;
    berth_status status = locate(group, options->cache_dir, &at);
    if (status == BERTH_OK)
        status = find_or_write(group, &at, options->cache_limit, memory, packed);
    berth_os_handle_close(at.folder);
    return BERTH_IN_CONTEXT(status, "cache_dir \"%s\"", options->cache_dir);
}

static berth_status pack_choices(const berth_weight *weight, void *packed) {
    memcpy(packed, weight->context, weight->packed_bytes);
    return BERTH_OK;
}

static berth_status read_choices(const berth_weight_group *group, const location *at,
                                 const berth_tuning_record *record) {
    void *memory = NULL;
    if (!find(group, at, &memory))
        return BERTH_FAIL(BERTH_FAILED, "cache_dir holds no such record");
    memcpy(record->choices, memory, record->bytes);
    berth_os_pages_unmap(memory, group->bytes);
    return BERTH_OK;
}

static berth_status access_record(const berth_tuning_record *record,
                                  const berth_weight_options *options, bool writes) {
    berth_weight weight = {.recipe = "tuning",
                           .recipe_bytes = strlen("tuning"),
                           .packed_bytes = record->bytes,
                           .pack = pack_choices,
                           .context = record->choices};
    memcpy(weight.sources, record->key, sizeof weight.sources);
    berth_weight_group group = berth_weight_group_first(&weight, 1);
    group.is_tuning = true;
    BERTH_TRY(berth_weight_group_compute_key(&group));
    location at;
    BERTH_TRY(locate(&group, options->cache_dir, &at));
    berth_handle lock = BERTH_NO_HANDLE;
    berth_status status = writes ? berth_os_folder_lock(at.folder, BERTH_CACHE_LOCK, &lock)
                                 : read_choices(&group, &at, record);
    if (writes && status == BERTH_OK)
        status = write_file(&group, &at, options->cache_limit);
    berth_os_handle_close(lock);
    berth_os_handle_close(at.folder);
    return status;
}

berth_status berth_tuning_record_read(const berth_tuning_record *record,
                                      const berth_weight_options *options) {
    return access_record(record, options, false);
}

berth_status berth_tuning_record_write(const berth_tuning_record *record,
                                       const berth_weight_options *options) {
    return access_record(record, options, true);
}

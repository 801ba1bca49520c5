#include "weights/cache.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static berth_status add_entry(void *visitor, const berth_os_folder_entry *file) {
    berth_cache_list *list = visitor;
    if (strspn(file->name, "0123456789abcdef") != BERTH_CACHE_KEY_DIGITS)
        return BERTH_OK;
    const char *suffix = file->name + BERTH_CACHE_KEY_DIGITS;
    bool is_tuning = strcmp(suffix, BERTH_CACHE_TUNING_SUFFIX) == 0;
    if (!is_tuning && strcmp(suffix, BERTH_CACHE_SUFFIX) != 0)
        return BERTH_OK;
    if (list->count == list->capacity) {
        list->capacity = 2 * list->capacity + 1;
        berth_cache_entry *grown = realloc(list->entries, list->capacity * sizeof *grown);
        if (!grown)
            return BERTH_NO_MEMORY();
        list->entries = grown;
    }
    berth_cache_entry *entry = &list->entries[list->count++];
    *entry = (berth_cache_entry){
        .bytes = file->size, .used_ns = file->touched_ns, .is_tuning = is_tuning};
    memcpy(entry->name, file->name, strlen(file->name) + 1);
    list->bytes += file->size;
    return BERTH_OK;
}

static int compare_use(const void *a, const void *b) {
    const berth_cache_entry *first = a;
    const berth_cache_entry *second = b;
    return (first->used_ns > second->used_ns) - (first->used_ns < second->used_ns);
}

berth_status berth_cache_read(berth_handle folder, berth_cache_list *list) {
    BERTH_TRY(berth_os_folder_list(folder, add_entry, list));
    if (list->count)
        qsort(list->entries, list->count, sizeof *list->entries, compare_use);
    return BERTH_OK;
}

static berth_status evict(berth_handle folder, berth_cache_list *list, uint64_t bytes,
                          uint64_t limit) {
    /* Nothing goes unless that makes enough room. */
    uint64_t total = list->bytes + bytes;
    size_t victims = 0;
    for (size_t i = 0; i < list->count && total > limit; i++)
        if (!berth_os_folder_is_in_use(folder, list->entries[i].name)) {
            total -= list->entries[i].bytes;
            list->entries[victims++] = list->entries[i];
        }
    if (total > limit)
        return BERTH_FAIL(BERTH_FAILED, "the weights in use need more than its %" PRIu64 " MiB",
                          limit >> 20);
    for (size_t i = 0; i < victims; i++)
        BERTH_TRY(berth_os_folder_remove(folder, list->entries[i].name));
    return BERTH_OK;
}

berth_status berth_cache_make_room(berth_handle folder, uint64_t bytes, uint64_t limit) {
    BERTH_TRY(berth_os_folder_remove(folder, BERTH_CACHE_DRAFT));
    berth_cache_list list = {0};
    berth_status status = berth_cache_read(folder, &list);
    if (status == BERTH_OK)
        status = evict(folder, &list, bytes, limit);
    free(list.entries);
    return status;
}

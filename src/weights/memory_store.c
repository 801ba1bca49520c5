/* Groups in memory that all of a user's processes share. */
#include "weights/store.h"

#include "os/segment.h"

static bool find(const berth_weight_group *group, void **memory) {
    void *found = NULL;
    int cursor = 0;
    while (berth_os_segment_find(berth_digest_index(&group->key), group->bytes, &cursor, &found)) {
        if (berth_weight_group_is_intact(group, found)) {
            *memory = found;
            return true;
        }
        berth_os_pages_unmap(found, group->bytes);
    }
    return false;
}

static berth_status fill(const berth_weight_group *group, void *segment) {
    berth_os_segment_populate(segment, group->bytes);
    BERTH_TRY(berth_weight_group_pack(group, segment));
    berth_weight_group_write_trailer(group, segment);
    return berth_os_pages_make_read_only(segment, group->bytes);
}

berth_status berth_weight_store_in_memory(const berth_weight_group *group,
                                          const berth_weight_options *options, void **memory,
                                          bool *packed) {
    (void)options;
    /* The claim comes first, so that nobody publishes the group after we have looked for it. */
    berth_handle claim = BERTH_NO_HANDLE;
    void *segment = NULL;
    berth_status status =
        berth_os_segment_claim(berth_digest_index(&group->key), group->bytes, &claim, &segment);
    *packed = !find(group, memory);
    if (status != BERTH_OK)
        return *packed ? status : BERTH_OK;
    status = *packed ? fill(group, segment) : BERTH_OK;
    if (*packed && status == BERTH_OK) {
        berth_os_segment_publish(claim);
        *memory = segment;
    } else {
        berth_os_segment_abandon(claim);
        berth_os_pages_unmap(segment, group->bytes);
    }
    return status;
}

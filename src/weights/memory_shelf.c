/* Bundles in memory that all of a user's processes share. */
#include "weights/shelf.h"

#include "os/segment.h"

static bool find(const berth_bundle *bundle, void **memory) {
    void *found = NULL;
    int cursor = 0;
    while (
        berth_os_segment_find(berth_digest_index(&bundle->key), bundle->bytes, &cursor, &found)) {
        if (berth_bundle_is_intact(bundle, found)) {
            *memory = found;
            return true;
        }
        berth_os_pages_unmap(found, bundle->bytes);
    }
    return false;
}

static berth_status fill(const berth_bundle *bundle, void *segment) {
    berth_os_segment_populate(segment, bundle->bytes);
    BERTH_TRY(berth_bundle_pack(bundle, segment));
    berth_bundle_seal(bundle, segment);
    return berth_os_pages_make_read_only(segment, bundle->bytes);
}

berth_status berth_shelf_in_memory(const berth_bundle *bundle, const berth_weight_options *options,
                                   void **memory, bool *packed) {
    (void)options;
    /* The claim comes first, so that nobody publishes the bundle after we have looked for it. */
    berth_handle claim = BERTH_NO_HANDLE;
    void *segment = NULL;
    berth_status status =
        berth_os_segment_claim(berth_digest_index(&bundle->key), bundle->bytes, &claim, &segment);
    *packed = !find(bundle, memory);
    if (status != BERTH_OK)
        return *packed ? status : BERTH_OK;
    status = *packed ? fill(bundle, segment) : BERTH_OK;
    if (*packed && status == BERTH_OK) {
        berth_os_segment_publish(claim);
        *memory = segment;
    } else {
        berth_os_segment_abandon(claim);
        berth_os_pages_unmap(segment, bundle->bytes);
    }
    return status;
}

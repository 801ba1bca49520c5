#include "weights/bundle.h"

#include "core/compute.h"
#include "os/segment.h"

#include <string.h>

#define XXH_INLINE_ALL
#define XXH_PREFETCH_DIST 2048 /* weights come from main memory */
#include <xxhash.h>

/* A large weight is a bundle by itself, so that models which differ elsewhere still share it.
 * Smaller ones go together, to fill huge pages. */
enum { LARGE_WEIGHT = 4 << 20, FULL_BUNDLE = 16 << 20 };

typedef struct seal {
    char format[16];
    berth_digest key;
    XXH128_hash_t checksum; /* against accidents: only this user can write a bundle */
} seal;

/* A hash of the sources that shape packed bytes, made by the build. */
extern const char berth_packer_digest[];

static size_t room_for(const berth_weight *weight) {
    return (size_t)berth_round_up(berth_max((int64_t)weight->packed_bytes, 1),
                                  BERTH_WEIGHT_ALIGNMENT);
}

berth_bundle berth_bundle_cut(const berth_weight *list, size_t count) {
    berth_bundle bundle = {list, 1, .bytes = room_for(list)};
    while (bundle.count < count && bundle.bytes < FULL_BUNDLE &&
           list->packed_bytes < LARGE_WEIGHT && list[bundle.count].packed_bytes < LARGE_WEIGHT)
        bundle.bytes += room_for(&list[bundle.count++]);
    bundle.bytes += sizeof(seal);
    return bundle;
}

berth_status berth_digest_extend(berth_digest *digest, const void *bytes, size_t size) {
    berth_digest both[2] = {*digest};
    BERTH_TRY(berth_os_sha256(bytes, size, &both[1]));
    return berth_os_sha256(both, sizeof both, digest);
}

uint32_t berth_digest_index(const berth_digest *digest) {
    uint32_t index = 0;
    memcpy(&index, digest->bytes, sizeof index);
    return index;
}

berth_status berth_bundle_identify(berth_bundle *bundle) {
    berth_digest *key = &bundle->key;
    BERTH_TRY(berth_os_sha256(berth_packer_digest, strlen(berth_packer_digest), key));
    for (const berth_weight *weight = bundle->list; weight < bundle->list + bundle->count;
         weight++) {
        BERTH_TRY(berth_digest_extend(key, weight->source, weight->source_bytes));
        BERTH_TRY(berth_digest_extend(key, weight->recipe, weight->recipe_bytes));
        BERTH_TRY(berth_digest_extend(key, &weight->packed_bytes, sizeof weight->packed_bytes));
    }
    return BERTH_OK;
}

berth_status berth_weight_pack(const berth_weight *weight, void *packed) {
    if (weight->pack)
        return weight->pack(weight, packed);
    if (weight->packed_bytes)
        memcpy(packed, weight->source, weight->packed_bytes);
    return BERTH_OK;
}

berth_status berth_bundle_pack(const berth_bundle *bundle, void *memory) {
    char *packed = memory;
    for (size_t i = 0; i < bundle->count; packed += room_for(&bundle->list[i++]))
        BERTH_TRY(berth_weight_pack(&bundle->list[i], packed));
    return BERTH_OK;
}

berth_status berth_bundle_pack_privately(const berth_bundle *bundle, void **memory) {
    BERTH_TRY(berth_os_pages_allocate_huge(bundle->bytes, memory));
    return berth_bundle_pack(bundle, *memory);
}

static seal seal_for(const berth_bundle *bundle, const void *memory) {
    return (seal){"berth weights 2", bundle->key,
                  XXH3_128bits(memory, bundle->bytes - sizeof(seal))};
}

void berth_bundle_seal(const berth_bundle *bundle, void *memory) {
    seal made = seal_for(bundle, memory);
    memcpy((char *)memory + bundle->bytes - sizeof made, &made, sizeof made);
}

bool berth_bundle_is_intact(const berth_bundle *bundle, const void *memory) {
    const char *found = (const char *)memory + bundle->bytes - sizeof(seal);
    /* One that is still being written, or is another's, is not worth a checksum. */
    if (memcmp(found + offsetof(seal, key), &bundle->key, sizeof bundle->key) != 0)
        return false;
    seal expected = seal_for(bundle, memory);
    return memcmp(found, &expected, sizeof expected) == 0;
}

void berth_bundle_hand_out(const berth_bundle *bundle, const void *memory) {
    const char *packed = memory;
    for (size_t i = 0; i < bundle->count; packed += room_for(&bundle->list[i++]))
        *bundle->list[i].packed = packed;
}

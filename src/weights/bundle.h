/* Neighbouring weights that are stored as one: end to end, and then a seal. */
#ifndef BERTH_WEIGHTS_BUNDLE_H
#define BERTH_WEIGHTS_BUNDLE_H

#include "os/sha256.h"
#include "weights/weights.h"

#include <stdbool.h>

typedef struct berth_bundle {
    const berth_weight *list;
    size_t count;
    size_t bytes; /* with the seal */
    berth_digest key;
} berth_bundle;

/* The bundle that starts the list, as yet with no key. */
berth_bundle berth_bundle_cut(const berth_weight *list, size_t count);
/* Sets the key, from the weights' content, their recipes and the code that packs them. The hash is
 * cryptographic, so that no model can be made to have the key of another's weights. */
berth_status berth_bundle_identify(berth_bundle *bundle);
berth_status berth_digest_extend(berth_digest *digest, const void *bytes, size_t size);
/* Says where to look for what has that key. Only the whole key says what it is. */
uint32_t berth_digest_index(const berth_digest *digest);

/* `memory` starts zeroed. */
berth_status berth_bundle_pack(const berth_bundle *bundle, void *memory);
/* Into new pages of this process, which are the caller's to unmap, also on failure. */
berth_status berth_bundle_pack_privately(const berth_bundle *bundle, void **memory);
void berth_bundle_seal(const berth_bundle *bundle, void *memory);
/* Whether `memory` holds this very bundle, with every byte as it was sealed. */
bool berth_bundle_is_intact(const berth_bundle *bundle, const void *memory);
/* Tells each weight where it is. */
void berth_bundle_hand_out(const berth_bundle *bundle, const void *memory);

#endif

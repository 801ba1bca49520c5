/* Where processes keep groups of weights for each other: shared memory, or the cache folder. */
#ifndef BERTH_WEIGHTS_STORE_H
#define BERTH_WEIGHTS_STORE_H

#include "weights/group.h"

/* Maps the group from the store, after packing it there if it was missing or damaged, which sets
 * `packed`. BERTH_TIMEOUT at once, while another process is writing. */
typedef berth_status berth_weight_store(const berth_weight_group *group,
                                        const berth_weight_options *options, void **memory,
                                        bool *packed);

berth_weight_store berth_weight_store_in_memory, berth_weight_store_on_disk;

#endif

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

/* What a device has learnt by measuring, which the cache folder keeps in the form of a group. */
typedef struct berth_tuning_record {
    /* All that the choices depend on, except for Berth's own code. Has no padding and no pointer.
     */
    berth_weight_source key[BERTH_WEIGHT_SOURCES];
    void *choices;
    size_t bytes;
} berth_tuning_record;

/* Reading fails for a record that is missing or damaged, and writing if another process writes. */
typedef berth_status berth_tuning_access(const berth_tuning_record *record,
                                         const berth_weight_options *options);

berth_tuning_access berth_tuning_record_read, berth_tuning_record_write;

#endif

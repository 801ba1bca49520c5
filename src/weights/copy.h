/* A group as this process holds it. */
#ifndef BERTH_WEIGHTS_COPY_H
#define BERTH_WEIGHTS_COPY_H

#include "weights/group.h"

typedef struct berth_weight_copy {
    void *memory;
    size_t bytes;
    berth_weight_device device;
    /* The rest is for the process's table. */
    berth_digest key;
    size_t references;
    struct berth_weight_copy *next;
} berth_weight_copy;

/* Takes the group from the first store that the options allow and that works, or else packs it for
 * this process alone. Adds to the stats. Unless it may `wait`, returns BERTH_TIMEOUT
 * while another process is writing. */
berth_status berth_weight_copy_create(const berth_weight_group *group,
                                      const berth_weight_options *options, bool wait,
                                      berth_weight_stats *stats, berth_weight_copy **copy);
void berth_weight_copy_destroy(berth_weight_copy *copy);

#endif

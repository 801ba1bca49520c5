/* The table of the groups that this process holds. Any thread. */
#ifndef BERTH_WEIGHTS_TABLE_H
#define BERTH_WEIGHTS_TABLE_H

#include "weights/copy.h"

/* Finds the copy, or makes it as berth_weight_copy_create does, and sets its weights' addresses. */
berth_status berth_weight_table_acquire(const berth_weight_group *group,
                                        const berth_weight_options *options, bool wait,
                                        berth_weight_stats *stats, berth_weight_copy **result);
void berth_weight_table_release(berth_weight_copy *copy);

#endif

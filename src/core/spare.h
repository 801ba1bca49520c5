/* Memory that is kept from one run for the next carries the time at which it was last needed.
 * Trimming frees what was last needed before a given time. */
#ifndef BERTH_CORE_SPARE_H
#define BERTH_CORE_SPARE_H

#include "os/wait.h"

#include <stddef.h>

/* The time to trim by in order to free everything, and that of memory too small to bother with. */
#define BERTH_END_OF_TIME UINT64_MAX

/* The new time of `capacity` bytes, of which a run has just used `used`. */
static inline uint64_t berth_spare_time(uint64_t needed_ns, size_t capacity, size_t used) {
    enum { SMALL = 256 << 10, FAR_LARGER = 4 };
    if (capacity <= SMALL)
        return BERTH_END_OF_TIME;
    return used >= capacity / FAR_LARGER ? berth_os_now_ns() : needed_ns;
}

#endif

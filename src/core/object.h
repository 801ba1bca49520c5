/* What all public objects have in common: counted lifetimes and checked arguments. */
#ifndef BERTH_CORE_OBJECT_H
#define BERTH_CORE_OBJECT_H

#include "base/arithmetic.h"
#include "base/status.h"

#include <berth/device.h>

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>

#define BERTH_REQUIRE(pointer)                                                               \
    do {                                                                                     \
        if (!(pointer))                                                                      \
            return BERTH_FAIL(BERTH_INVALID_ARGUMENT, "%s: %s is NULL", __func__, #pointer); \
    } while (0)

typedef atomic_size_t berth_references;

static inline void berth_references_add(berth_references *references) {
    atomic_fetch_add_explicit(references, 1, memory_order_relaxed);
}

/* True for the last. */
static inline bool berth_references_drop(berth_references *references) {
    return atomic_fetch_sub_explicit(references, 1, memory_order_acq_rel) == 1;
}

/* Checks a struct that begins with its size against the `known` size of ours. A newer caller's is
 * larger, which is fine while the fields that we lack are zero. */
berth_status berth_desc_check(const void *desc, size_t known);

/* A Win32 or Direct3D object is given by exactly one of these. */
berth_status berth_handle_or_name_check(berth_handle handle, const void *name);

/* Refuses a range that does not lie within `limit` bytes. */
berth_status berth_range_check(size_t offset, size_t size, size_t limit);

#endif

#include "core/object.h"

enum { MAX_STRUCT_SIZE = 1024 };

berth_status berth_desc_check(const void *desc, size_t known) {
    if (!desc)
        return BERTH_FAIL(BERTH_INVALID_ARGUMENT, "desc is NULL");
    size_t size = *(const size_t *)desc;
    if (size < known || size > MAX_STRUCT_SIZE)
        return BERTH_FAIL(BERTH_INVALID_ARGUMENT, "struct_size is %zu; set it to the sizeof, %zu",
                          size, known);
    for (size_t i = known; i < size; i++)
        if (((const unsigned char *)desc)[i] != 0)
            return BERTH_FAIL(BERTH_UNSUPPORTED,
                              "struct_size is %zu and byte %zu is set, but this library knows "
                              "only the first %zu",
                              size, i, known);
    return BERTH_OK;
}

berth_status berth_handle_or_name_check(berth_handle handle, const void *name) {
    if (!handle == !name)
        return BERTH_FAIL(BERTH_INVALID_ARGUMENT, "give either a handle, or a name in `pointer`");
    return BERTH_OK;
}

berth_status berth_range_check(size_t offset, size_t size, size_t limit) {
    if (offset > limit || size > limit - offset)
        return BERTH_FAIL(BERTH_INVALID_ARGUMENT,
                          "%zu bytes at offset %zu do not fit in the memory's %zu bytes", size,
                          offset, limit);
    return BERTH_OK;
}

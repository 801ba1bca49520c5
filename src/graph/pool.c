#include "graph/pool.h"

#include "base/status.h"

#include <stdalign.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum { BLOCK_BYTES = 16 << 10 };

struct berth_pool_block {
    struct berth_pool_block *older;
    size_t capacity;
    alignas(max_align_t) char bytes[];
};

void *berth_pool_allocate(berth_pool *pool, size_t count, size_t size) {
    size_t bytes = 0;
    if (__builtin_mul_overflow(count, size, &bytes) || bytes > SIZE_MAX / 2)
        return BERTH_FAIL(NULL, "out of memory for %zu items of %zu bytes", count, size);
    bytes = (bytes + alignof(max_align_t) - 1) & ~(alignof(max_align_t) - 1);
    if (!pool->newest || bytes > pool->newest->capacity - pool->used) {
        size_t capacity = bytes > BLOCK_BYTES ? bytes : BLOCK_BYTES;
        struct berth_pool_block *block = calloc(1, sizeof *block + capacity);
        if (!block)
            return BERTH_FAIL(NULL, "out of memory for %zu bytes", bytes);
        block->older = pool->newest;
        block->capacity = capacity;
        *pool = (berth_pool){block, 0};
    }
    pool->used += bytes;
    return pool->newest->bytes + pool->used - bytes;
}

void *berth_pool_copy(berth_pool *pool, const void *data, size_t size) {
    void *copy = berth_pool_allocate(pool, size, 1);
    if (copy && size)
        memcpy(copy, data, size);
    return copy;
}

void berth_pool_free(berth_pool *pool) {
    while (pool->newest) {
        struct berth_pool_block *older = pool->newest->older;
        free(pool->newest);
        pool->newest = older;
    }
}

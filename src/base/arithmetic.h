/* Counting and rounding. */
#ifndef BERTH_BASE_ARITHMETIC_H
#define BERTH_BASE_ARITHMETIC_H

#include <stddef.h>
#include <stdint.h>

#define BERTH_COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

static inline int64_t berth_min(int64_t a, int64_t b) {
    return a < b ? a : b;
}

static inline int64_t berth_max(int64_t a, int64_t b) {
    return a > b ? a : b;
}

/* For a count that is not negative. */
static inline int64_t berth_divide_up(int64_t count, int64_t unit) {
    return (count + unit - 1) / unit;
}

static inline int64_t berth_round_up(int64_t count, int64_t unit) {
    return berth_divide_up(count, unit) * unit;
}

#endif

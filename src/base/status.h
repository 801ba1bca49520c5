/* Raising and passing on errors. */
#ifndef BERTH_BASE_STATUS_H
#define BERTH_BASE_STATUS_H

#include "base/platform.h"

#include <berth/status.h>

enum { BERTH_ERROR_CAPACITY = 512 };

/* Sets this thread's message. berth_last_error() may be among the arguments, to add context. */
BERTH_PRINTF(1, 2) void berth_set_error(const char *format, ...);
BERTH_PRINTF(1, 2) void berth_prefix_error(const char *format, ...);

/* A macro, so that static analysis sees which status comes back. */
#define BERTH_FAIL(status, ...) (berth_set_error(__VA_ARGS__), (status))

/* Returns the status, and puts "context: " before its message if it is an error. */
#define BERTH_IN_CONTEXT(call, ...)          \
    __extension__({                          \
        berth_status result_ = (call);       \
        if (result_ != BERTH_OK)             \
            berth_prefix_error(__VA_ARGS__); \
        result_;                             \
    })

#define BERTH_NO_MEMORY() BERTH_FAIL(BERTH_OUT_OF_MEMORY, "%s: out of memory", __func__)

#define BERTH_TRY(call)               \
    do {                              \
        berth_status tried_ = (call); \
        if (tried_ != BERTH_OK)       \
            return tried_;            \
    } while (0)

#endif

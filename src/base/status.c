#include "base/status.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static _Thread_local char last_error[BERTH_ERROR_CAPACITY];

const char *berth_last_error(void) {
    return last_error;
}

void berth_set_error(const char *format, ...) {
    char message[BERTH_ERROR_CAPACITY] = "";
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    memcpy(last_error, message, sizeof message);
}

void berth_prefix_error(const char *format, ...) {
    char context[BERTH_ERROR_CAPACITY / 2] = "";
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(context, sizeof context, format, arguments);
    va_end(arguments);
    berth_set_error("%s: %s", context, last_error);
}

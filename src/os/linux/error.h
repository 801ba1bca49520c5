/* Turning errno into a status. */
#ifndef BERTH_OS_LINUX_ERROR_H
#define BERTH_OS_LINUX_ERROR_H

#include "base/status.h"

#include <errno.h>
#include <string.h>

#define BERTH_OS_NO_DESCRIPTORS "the process is out of file descriptors; see `ulimit -n`"

static inline berth_status berth_os_fail(const char *action) {
    int code = errno;
    char text[128];
    berth_set_error("cannot %s: %s", action,
                    code == EMFILE ? BERTH_OS_NO_DESCRIPTORS : strerror_r(code, text, sizeof text));
    return code == ENOMEM ? BERTH_OUT_OF_MEMORY : BERTH_SYSTEM_ERROR;
}

#endif

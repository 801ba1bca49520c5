/* SHA-256, from the system's cryptography. */
#ifndef BERTH_OS_SHA256_H
#define BERTH_OS_SHA256_H

#include "base/status.h"

#include <stddef.h>
#include <stdint.h>

typedef struct berth_digest {
    uint8_t bytes[32];
} berth_digest;

berth_status berth_os_sha256(const void *bytes, size_t size, berth_digest *digest);

#endif

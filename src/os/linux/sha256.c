#include "os/sha256.h"

/* These calls, unlike EVP's, read no configuration, load no provider and set no exit handler. */
#define OPENSSL_API_COMPAT 10101
#include <openssl/sha.h>

berth_status berth_os_sha256(const void *bytes, size_t size, berth_digest *digest) {
    SHA256_CTX state;
    if (!SHA256_Init(&state) || !SHA256_Update(&state, bytes, size) ||
        !SHA256_Final(digest->bytes, &state))
        return BERTH_FAIL(BERTH_SYSTEM_ERROR, "libcrypto's SHA-256 failed");
    return BERTH_OK;
}

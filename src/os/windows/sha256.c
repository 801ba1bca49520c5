#include "os/sha256.h"

#include "os/windows/win32.h"

#include <bcrypt.h>

/* A call takes a 32-bit size. */
enum { LARGEST_PIECE = 1 << 30 };

berth_status berth_os_sha256(const void *bytes, size_t size, berth_digest *digest) {
    BCRYPT_ALG_HANDLE algorithm = NULL;
    BCRYPT_HASH_HANDLE hash = NULL;
    NTSTATUS result = BCryptOpenAlgorithmProvider(&algorithm, BCRYPT_SHA256_ALGORITHM, NULL, 0);
    if (result == 0)
        result = BCryptCreateHash(algorithm, &hash, NULL, 0, NULL, 0, 0);
    for (size_t done = 0; result == 0 && done < size; done += LARGEST_PIECE)
        result =
            BCryptHashData(hash, (UCHAR *)bytes + done,
                           size - done < LARGEST_PIECE ? (ULONG)(size - done) : LARGEST_PIECE, 0);
    if (result == 0)
        result = BCryptFinishHash(hash, digest->bytes, sizeof digest->bytes, 0);
    if (hash)
        BCryptDestroyHash(hash);
    if (algorithm)
        BCryptCloseAlgorithmProvider(algorithm, 0);
    if (result != 0)
        return BERTH_FAIL(BERTH_SYSTEM_ERROR, "the system's SHA-256 failed with status 0x%lx",
                          (unsigned long)result);
    return BERTH_OK;
}

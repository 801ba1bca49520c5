/* A stand-in for NVML, which knows the two cards of the stand-in driver. STANDIN_MACHINE may hold
 * words that change them: "single", "alike", "partitioned". STANDIN_NVML_FAILS=n fails call n. */
#include "backends/cuda/nvml.h"
#include "gpu/standin/control.h"

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define DECLARE(ours, theirs, hip, ...) \
    __attribute__((visibility("default"))) int nvml_##ours(__VA_ARGS__) __asm__(#theirs);
BERTH_NVML_CALLS(DECLARE)

enum { NOT_OPEN = 1, TOO_SMALL = 7, UNKNOWN_ERROR = 999 };

__attribute__((visibility("default"))) int standin_nvml_users;
static int cards[] = {0, 1};

static bool machine_is(const char *word) {
    const char *words = getenv("STANDIN_MACHINE");
    return words && strstr(words, word);
}

static bool must_fail(void) {
    static long calls;
    const char *failing = getenv("STANDIN_NVML_FAILS");
    return failing && ++calls == strtol(failing, NULL, 10);
}

static int outcome(bool fits) {
    return !standin_nvml_users ? NOT_OPEN : must_fail() ? UNKNOWN_ERROR : fits ? 0 : TOO_SMALL;
}

int nvml_open(void) {
    if (must_fail())
        return UNKNOWN_ERROR;
    standin_nvml_users++;
    return 0;
}

int nvml_close(void) {
    return standin_nvml_users-- > 0 ? 0 : NOT_OPEN;
}

int nvml_count(unsigned *count) {
    *count = machine_is("single") ? 1 : 2;
    return outcome(true);
}

/* Its manual promises no order, so this one's is not that of the bus. */
int nvml_get(unsigned index, void **card) {
    *card = &cards[index];
    return outcome(true);
}

int nvml_name(void *card, char *name, unsigned size) {
    (void)card;
    return outcome(snprintf(name, size, STANDIN_MODEL) < (int)size);
}

int nvml_uuid(void *card, char *uuid, unsigned size) {
    return outcome(snprintf(uuid, size, "GPU-%02xa1a2a3-a4a5-a6a7-a8a9-aaabacadaeaf",
                            *(int *)card) < (int)size);
}

int nvml_place(void *card, berth_nvml_place *place) {
    *place = (berth_nvml_place){.bus = 0xFBU - (uint32_t)(*(int *)card)};
    return outcome(true);
}

int nvml_version(void *card, int *major, int *minor) {
    *major = *(int *)card && !machine_is("alike") ? 7 : 9;
    *minor = 0;
    return outcome(true);
}

int nvml_partitioned(void *card, unsigned *now, unsigned *pending) {
    *now = *pending = machine_is("partitioned");
    int result = outcome(true);
    return result == 0 && *(int *)card ? BERTH_NVML_NOT_SUPPORTED : result;
}

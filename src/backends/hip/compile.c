/* AMD has no portable machine code, so the kernels are compiled where they run. */
#include "backends/gpu/vendor.h"

#include <stdio.h>
#include <stdlib.h>

typedef struct compiler {
    BERTH_HIPRTC_CALLS(BERTH_GPU_DECLARE)
} compiler;

static berth_status read_result(int (*size_of)(void *, size_t *), int (*read)(void *, char *),
                                void *program, char **bytes) {
    size_t size = 0;
    bool sized = size_of(program, &size) == 0;
    *bytes = calloc(size + 1, 1);
    if (!*bytes)
        return BERTH_NO_MEMORY();
    if (sized && read(program, *bytes) == 0)
        return BERTH_OK;
    free(*bytes);
    *bytes = NULL;
    return BERTH_FAIL(BERTH_SYSTEM_ERROR, "hipRTC gave no result");
}

static berth_status build(const compiler *rtc, void *program, const char *architecture,
                          char **binary) {
    char target[sizeof "--offload-arch=" + sizeof(berth_hip_properties){0}.architecture];
    (void)snprintf(target, sizeof target, "--offload-arch=%s", architecture);
    const char *options[] = {"-O3", target};
    if (rtc->compile(program, BERTH_COUNT_OF(options), options) == 0)
        return read_result(rtc->code_size, rtc->code, program, binary);
    char *log = NULL;
    BERTH_TRY(read_result(rtc->log_size, rtc->log, program, &log));
    berth_set_error("hipRTC could not compile the kernels: %s", log);
    free(log);
    return BERTH_SYSTEM_ERROR;
}

/* hipRTC is named after its release. On Windows the runtime comes with the display driver, and may
 * be ahead of the SDK, so an earlier release of the same major version will do. */
static berth_status load(const berth_gpu_driver *runtime, compiler *rtc) {
#define SYMBOL(ours, cuda, hip, ...) {#hip, offsetof(compiler, ours)},
    static const berth_gpu_symbol symbols[] = {BERTH_HIPRTC_CALLS(SYMBOL)};
    enum { PER_MAJOR = 10000000, PER_MINOR = 100000 };
    int version = 0;
    if (runtime->runtime_version(&version) != 0)
        return BERTH_FAIL(BERTH_SYSTEM_ERROR, "HIP does not tell its version");
    int major = version / PER_MAJOR;
    int newest = version % PER_MAJOR / PER_MINOR;
    berth_status status = BERTH_SYSTEM_ERROR;
    for (int minor = newest; minor >= 0 && status == BERTH_SYSTEM_ERROR; minor--) {
        char name[32];
        (void)snprintf(name, sizeof name, BERTH_HIPRTC_LIBRARY(major, minor));
        status = berth_gpu_symbols_load((const char *[]){name, NULL}, symbols,
                                        BERTH_COUNT_OF(symbols), rtc);
    }
    return BERTH_IN_CONTEXT(status, "kernels for an AMD GPU need the hipRTC of HIP %d.%d", major,
                            newest);
}

berth_status berth_hip_compile(const berth_gpu_driver *runtime, const char *source,
                               const char *architecture, char **binary) {
    compiler rtc;
    BERTH_TRY(load(runtime, &rtc));
    void *program = NULL;
    if (rtc.create(&program, source, "berth.hip", 0, NULL, NULL) != 0)
        return BERTH_FAIL(BERTH_SYSTEM_ERROR, "hipRTC refused the kernels' source");
    berth_status status = build(&rtc, program, architecture, binary);
    (void)rtc.destroy(&program);
    return status;
}

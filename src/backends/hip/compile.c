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
    char target[64];
    (void)snprintf(target, sizeof target, "--offload-arch=%s", architecture ? architecture : "");
    const char *options[] = {"-O3", target};
    if (rtc->compile(program, architecture ? 2 : 1, options) == 0)
        return read_result(rtc->code_size, rtc->code, program, binary);
    char *log = NULL;
    BERTH_TRY(read_result(rtc->log_size, rtc->log, program, &log));
    berth_set_error("hipRTC could not compile the kernels: %s", log);
    free(log);
    return BERTH_SYSTEM_ERROR;
}

berth_status berth_hip_compile(const char *source, const char *architecture, char **binary) {
#define SYMBOL(ours, cuda, hip, ...) {#hip, offsetof(compiler, ours)},
    static const berth_gpu_symbol symbols[] = {BERTH_HIPRTC_CALLS(SYMBOL)};
    static const char *const libraries[] = {BERTH_HIPRTC_LIBRARIES, NULL};
    compiler rtc;
    BERTH_TRY(
        BERTH_IN_CONTEXT(berth_gpu_symbols_load(libraries, symbols, BERTH_COUNT_OF(symbols), &rtc),
                         "kernels for an AMD GPU need hipRTC"));
    void *program = NULL;
    if (rtc.create(&program, source, "berth.hip", 0, NULL, NULL) != 0)
        return BERTH_FAIL(BERTH_SYSTEM_ERROR, "hipRTC refused the kernels' source");
    berth_status status = build(&rtc, program, architecture, binary);
    (void)rtc.destroy(&program);
    return status;
}

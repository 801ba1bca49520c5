/* A stand-in for hipRTC, whose binary is the architecture and then the source. The real one
 * compiles it in test_real_hip.c. */
#include "gpu/standin/control.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define DECLARE(ours, cuda, hip, ...) STANDIN_EXPORT int rtc_##ours(__VA_ARGS__) __asm__(#hip);
BERTH_HIPRTC_CALLS(DECLARE)

typedef struct compilation {
    const char *source;
    char architecture[256];
} compilation;

int rtc_create(void **program, const char *source, const char *name, int header_count,
               const char **headers, const char **header_names) {
    (void)name, (void)headers, (void)header_names;
    compilation *self = *program = calloc(1, sizeof *self);
    if (self)
        self->source = source;
    return !self || header_count;
}

/* It has no file to read, and no device to ask for its architecture. */
int rtc_compile(void *program, int option_count, const char **options) {
    compilation *self = program;
    for (int i = 0; i < option_count; i++)
        (void)sscanf(options[i], "--offload-arch=%255s", self->architecture);
    return !*self->architecture || strstr(self->source, "#include");
}

int rtc_code_size(void *program, size_t *size) {
    const compilation *self = program;
    *size = strlen(self->architecture) + strlen(self->source) + 1;
    return 0;
}

int rtc_code(void *program, char *code) {
    const compilation *self = program;
    return sprintf(code, "%s%s", self->architecture, self->source) < 0;
}

int rtc_log_size(void *program, size_t *size) {
    return rtc_code_size(program, size);
}

int rtc_log(void *program, char *log) {
    return rtc_code(program, log);
}

int rtc_destroy(void **program) {
    free(*program);
    *program = NULL;
    return 0;
}

/* A stand-in for hipRTC, whose binary is the source. The real one compiles it in test_real_hip.c.
 */
#include "gpu/standin/control.h"

#include <string.h>

#define DECLARE(ours, cuda, hip, ...) STANDIN_EXPORT int rtc_##ours(__VA_ARGS__) __asm__(#hip);
BERTH_HIPRTC_CALLS(DECLARE)

int rtc_create(void **program, const char *source, const char *name, int header_count,
               const char **headers, const char **header_names) {
    (void)name, (void)headers, (void)header_names;
    *program = (void *)source;
    return header_count;
}

int rtc_compile(void *program, int option_count, const char **options) {
    (void)option_count, (void)options;
    return strstr(program, "#include") != NULL; /* it has no file to read */
}

int rtc_code_size(void *program, size_t *size) {
    *size = strlen(program) + 1;
    return 0;
}

int rtc_code(void *program, char *code) {
    memcpy(code, program, strlen(program) + 1);
    return 0;
}

int rtc_log_size(void *program, size_t *size) {
    return rtc_code_size(program, size);
}

int rtc_log(void *program, char *log) {
    return rtc_code(program, log);
}

int rtc_destroy(void **program) {
    *program = NULL;
    return 0;
}

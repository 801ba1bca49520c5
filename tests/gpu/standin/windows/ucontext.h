/* As much of this header as kernel.c uses: starting a function that never returns on a new stack.
 */
#ifndef BERTH_TESTS_GPU_STANDIN_WINDOWS_UCONTEXT_H
#define BERTH_TESTS_GPU_STANDIN_WINDOWS_UCONTEXT_H

#include <stddef.h>
#include <stdint.h>

typedef struct {
    void *ss_sp;
    size_t ss_size;
} stack_t;

typedef struct {
    stack_t uc_stack;
    void (*body)(void);
} ucontext_t;

#define getcontext(context) ((void)(context))
#define makecontext(context, function, count) ((context)->body = (function))

static inline void setcontext(const ucontext_t *context) {
    /* The callee may use the 32 bytes above its return address. */
    uintptr_t top = ((uintptr_t)context->uc_stack.ss_sp + context->uc_stack.ss_size - 32) / 16 * 16;
    __asm__ volatile("mov %0, %%rsp\n\tcall *%1" : : "r"(top), "r"(context->body) : "memory");
    __builtin_unreachable();
}

#endif

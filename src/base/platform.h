/* What the compiler and the C library spell differently from system to system. */
#ifndef BERTH_BASE_PLATFORM_H
#define BERTH_BASE_PLATFORM_H

#include <stddef.h>

/* To MinGW's GCC, "printf" means Microsoft's old formats, which lack %zu. */
#if defined(__MINGW32__) && !defined(__clang__)
#define BERTH_PRINTF(text, first) __attribute__((format(gnu_printf, text, first)))
#else
#define BERTH_PRINTF(text, first) __attribute__((format(printf, text, first)))
#endif

/* Given a frame, MinGW's longjmp unwinds the stack, which on Windows itself can end the process
 * with STATUS_BAD_STACK. No frame of ours has anything to clean up. */
#ifdef __MINGW64__
#include <setjmp.h>
#undef setjmp
#define setjmp(state) _setjmp(state, NULL)
#endif

/* berth_os_char is what the system's own paths are made of. The directives go around constant data
 * in a file's top-level assembly. */
#ifdef _WIN32
typedef wchar_t berth_os_char;
#define BERTH_OS_BEGIN_DATA ".section .rdata,\"dr\"\n"
#define BERTH_OS_END_DATA ".text"
#else
typedef char berth_os_char;
#define BERTH_OS_BEGIN_DATA ".pushsection .rodata\n"
#define BERTH_OS_END_DATA ".popsection"
#endif

#endif

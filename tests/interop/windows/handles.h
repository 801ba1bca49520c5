/* Tests keep a handle in an int, as they do an fd: only its low 32 bits mean anything. */
#ifndef BERTH_TESTS_INTEROP_WINDOWS_HANDLES_H
#define BERTH_TESTS_INTEROP_WINDOWS_HANDLES_H

#define WIN32_LEAN_AND_MEAN
#include <stdint.h>
#include <windows.h>

static inline HANDLE handle_of(intptr_t number) {
    return (HANDLE)number;
}

static inline int number_of(HANDLE handle) {
    return (int)(intptr_t)handle;
}

#endif

/* A library that holds this file is never unloaded, as with the linker's -z nodelete on Linux. */
#include "os/windows/win32.h"

BOOL WINAPI DllMain(HINSTANCE library, DWORD reason, void *reserved);

BOOL WINAPI DllMain(HINSTANCE library, DWORD reason, void *reserved) {
    (void)reserved;
    return reason != DLL_PROCESS_ATTACH ||
           GetModuleHandleExW(GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS |
                                  GET_MODULE_HANDLE_EX_FLAG_PIN,
                              (const wchar_t *)library, &(HMODULE){NULL});
}

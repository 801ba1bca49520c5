/* Shared libraries that are opened at run time. */
#ifndef BERTH_OS_LIBRARY_H
#define BERTH_OS_LIBRARY_H

#include "base/status.h"

/* A path, or a name for the system to search. The library stays open for good. */
berth_status berth_os_library_open(const char *name, void **library);
/* NULL where it has none of that name. */
void *berth_os_library_symbol(void *library, const char *name);
/* The file of the loaded library that holds an address, as a string to free, or NULL. */
char *berth_os_library_path(const void *address);

#endif

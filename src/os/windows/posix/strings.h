/* The part of this header that Berth uses, which only MinGW brings along. */
#ifndef BERTH_OS_WINDOWS_POSIX_STRINGS_H
#define BERTH_OS_WINDOWS_POSIX_STRINGS_H

#include <string.h>

#undef strcasecmp
#define strcasecmp _stricmp

#endif

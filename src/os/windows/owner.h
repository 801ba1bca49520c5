/* Who owns an object, and who else may use it. */
#ifndef BERTH_OS_WINDOWS_OWNER_H
#define BERTH_OS_WINDOWS_OWNER_H

#include "os/windows/win32.h"

enum { BERTH_WIN32_USER_CAPACITY = 192 };

/* This process's user, as in "S-1-5-18". */
berth_status berth_win32_user(char text[BERTH_WIN32_USER_CAPACITY]);
/* For an object that this user owns, and on which all others have only these rights. Free its
 * descriptor with LocalFree. */
berth_status berth_win32_access(DWORD rights_of_others, SECURITY_ATTRIBUTES *access);

/* Each handle needs READ_CONTROL. */
bool berth_win32_is_own(HANDLE object);
/* Also, nobody else may change it but the system and its administrators. */
bool berth_win32_is_own_file(HANDLE file);
bool berth_win32_have_one_owner(HANDLE one, HANDLE other);

#endif

#include "os/windows/owner.h"

#include <aclapi.h>
#include <sddl.h>
#include <stdio.h>

typedef struct user {
    TOKEN_USER token;
    BYTE room[SECURITY_MAX_SID_SIZE];
} user;

static bool read_user(user *self) {
    HANDLE token = NULL;
    if (!OpenProcessToken(GetCurrentProcess(), TOKEN_QUERY, &token))
        return false;
    bool read = GetTokenInformation(token, TokenUser, self, sizeof *self, &(DWORD){0});
    CloseHandle(token);
    return read;
}

berth_status berth_win32_user(char text[BERTH_WIN32_USER_CAPACITY]) {
    user self;
    char *converted = NULL;
    if (!read_user(&self) || !ConvertSidToStringSidA(self.token.User.Sid, &converted))
        return berth_os_fail("tell who the user is");
    (void)snprintf(text, BERTH_WIN32_USER_CAPACITY, "%s", converted);
    LocalFree(converted);
    return BERTH_OK;
}

berth_status berth_win32_access(DWORD rights_of_others, SECURITY_ATTRIBUTES *access) {
    *access = (SECURITY_ATTRIBUTES){.nLength = sizeof *access};
    char self[BERTH_WIN32_USER_CAPACITY];
    BERTH_TRY(berth_win32_user(self));
    /* The owner is named, since an administrator's objects otherwise belong to all of them. */
    char rules[3 * BERTH_WIN32_USER_CAPACITY];
    int length = snprintf(rules, sizeof rules, "O:%sD:P(A;;GA;;;%s)", self, self);
    if (rights_of_others)
        (void)snprintf(rules + length, sizeof rules - (size_t)length, "(A;;%#x;;;WD)",
                       (unsigned)rights_of_others);
    if (!ConvertStringSecurityDescriptorToSecurityDescriptorA(rules, SDDL_REVISION_1,
                                                              &access->lpSecurityDescriptor, NULL))
        return berth_os_fail("say who has access");
    return BERTH_OK;
}

/* Both lie in `descriptor`, which is for LocalFree. */
typedef struct security {
    PSID owner;
    ACL *rules;
    PSECURITY_DESCRIPTOR descriptor;
} security;

static security read_security(HANDLE object) {
    security found = {0};
    DWORD error = GetSecurityInfo(object, SE_KERNEL_OBJECT,
                                  OWNER_SECURITY_INFORMATION | DACL_SECURITY_INFORMATION,
                                  &found.owner, NULL, &found.rules, NULL, &found.descriptor);
    return error == ERROR_SUCCESS ? found : (security){0};
}

static bool lets_others_write(security file) {
    const DWORD writing =
        GENERIC_ALL | GENERIC_WRITE | FILE_WRITE_DATA | FILE_APPEND_DATA | WRITE_DAC | WRITE_OWNER;
    for (DWORD i = 0; file.rules && i < file.rules->AceCount; i++) {
        ACCESS_ALLOWED_ACE *rule = NULL;
        if (!GetAce(file.rules, i, (void **)&rule))
            return true;
        if (rule->Header.AceType == ACCESS_DENIED_ACE_TYPE || !(rule->Mask & writing))
            continue;
        PSID who = &rule->SidStart;
        if (rule->Header.AceType != ACCESS_ALLOWED_ACE_TYPE ||
            !(EqualSid(who, file.owner) || IsWellKnownSid(who, WinLocalSystemSid) ||
              IsWellKnownSid(who, WinBuiltinAdministratorsSid)))
            return true;
    }
    return !file.rules; /* which allows everything */
}

static bool is_own(HANDLE object, bool file) {
    user self;
    security found = read_security(object);
    bool own = found.owner && read_user(&self) && EqualSid(found.owner, self.token.User.Sid) &&
               !(file && lets_others_write(found));
    LocalFree(found.descriptor);
    return own;
}

bool berth_win32_is_own(HANDLE object) {
    return is_own(object, false);
}

bool berth_win32_is_own_file(HANDLE file) {
    return is_own(file, true);
}

bool berth_win32_have_one_owner(HANDLE one, HANDLE other) {
    security first = read_security(one);
    security second = read_security(other);
    bool same = first.owner && second.owner && EqualSid(first.owner, second.owner);
    LocalFree(first.descriptor);
    LocalFree(second.descriptor);
    return same;
}

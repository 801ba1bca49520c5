#include "os/library.h"

#include <dlfcn.h>
#include <string.h>

berth_status berth_os_library_open(const char *name, void **library) {
    *library = dlopen(name, RTLD_NOW | RTLD_LOCAL);
    return *library ? BERTH_OK : BERTH_FAIL(BERTH_SYSTEM_ERROR, "%s", dlerror());
}

void *berth_os_library_symbol(void *library, const char *name) {
    return dlsym(library, name);
}

char *berth_os_library_path(const void *address) {
    Dl_info info;
    return dladdr(address, &info) ? strdup(info.dli_fname) : NULL;
}

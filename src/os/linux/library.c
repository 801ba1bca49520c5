#include "os/library.h"

#include <dlfcn.h>
#include <link.h>
#include <stdbool.h>
#include <string.h>

static bool was_loaded_before(const struct link_map *object, const char *name) {
    while ((object = object->l_prev))
        if (strstr(object->l_name, name))
            return true;
    return false;
}

/* A C++ library must unwind with the same code as libstdc++, or its first exception crashes.
 * GStreamer makes libunwind the global choice, but a libstdc++ that was loaded earlier, as by
 * NumPy, is bound to libgcc_s. The new library must then prefer its own dependencies. */
static bool has_two_unwinders(void) {
    void *resume = dlsym(RTLD_DEFAULT, "_Unwind_Resume");
    Dl_info info;
    struct link_map *global = NULL;
    return resume && dladdr1(resume, &info, (void **)&global, RTLD_DL_LINKMAP) &&
           strstr(global->l_name, "/libunwind") && was_loaded_before(global, "/libgcc_s.so") &&
           was_loaded_before(global, "/libstdc++.so");
}

berth_status berth_os_library_open(const char *name, void **library) {
    *library = dlopen(name, RTLD_NOW | RTLD_LOCAL | (has_two_unwinders() ? RTLD_DEEPBIND : 0));
    return *library ? BERTH_OK : BERTH_FAIL(BERTH_SYSTEM_ERROR, "%s", dlerror());
}

void *berth_os_library_symbol(void *library, const char *name) {
    return dlsym(library, name);
}

char *berth_os_library_path(const void *address) {
    Dl_info info;
    return dladdr(address, &info) ? strdup(info.dli_fname) : NULL;
}

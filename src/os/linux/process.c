#include "os/process.h"

#include "os/linux/error.h"

#include <glob.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* They are like that from the start. */
void berth_os_streams_prepare(void) {}

void berth_os_variable_default(const char *name, const char *value) {
    setenv(name, value, 0);
}

bool berth_os_is_terminal(FILE *stream) {
    return isatty(fileno(stream));
}

berth_status berth_os_folder_make(const char *path) {
    return mkdir(path, ACCESSPERMS) == 0 || errno == EEXIST ? BERTH_OK
                                                            : berth_os_fail("make the folder");
}

bool berth_os_name_is_reserved(const char *name) {
    (void)name;
    return false;
}

berth_status berth_os_path_native(const char *path, berth_os_char **native) {
    *native = strdup(path);
    return *native ? BERTH_OK : BERTH_NO_MEMORY();
}

char *berth_os_path_absolute(const char *path) {
    return realpath(path, NULL);
}

char *berth_os_path_match(const char *folder, const char *pattern) {
    char whole[3 * PATH_MAX];
    size_t length = 0;
    for (const char *c = folder; *c && c - folder < PATH_MAX; c++) {
        if (strchr("*?[\\", *c))
            whole[length++] = '\\';
        whole[length++] = *c;
    }
    (void)snprintf(whole + length, sizeof whole - length, "/%s", pattern);
    glob_t matches;
    if (glob(whole, 0, NULL, &matches) != 0)
        return NULL;
    char *last = realpath(matches.gl_pathv[matches.gl_pathc - 1], NULL);
    globfree(&matches);
    return last;
}

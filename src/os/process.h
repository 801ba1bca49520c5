/* What only a program of our own may do. No library of ours holds these. */
#ifndef BERTH_OS_PROCESS_H
#define BERTH_OS_PROCESS_H

#include "os/file.h"

#include <stdio.h>

/* Makes standard input give bytes as they are, and the terminal show UTF-8. */
void berth_os_streams_prepare(void);
/* Leaves a variable that is set as it is. */
void berth_os_variable_default(const char *name, const char *value);
bool berth_os_is_terminal(FILE *stream);

/* One that exists is fine. */
berth_status berth_os_folder_make(const char *path);

/* Whether a file whose name starts with this and a dot would be a device, in whichever folder. */
bool berth_os_name_is_reserved(const char *name);

/* A path as the system's own calls take it, and ONNX Runtime's. The caller frees it. */
berth_status berth_os_path_native(const char *path, berth_os_char **native);

/* These two return a string to free, or NULL where there is no such file. */
char *berth_os_path_absolute(const char *path);
/* The last in order of those that match a shell pattern. `folder` is taken literally. */
char *berth_os_path_match(const char *folder, const char *pattern);

#endif

/* What the CLI and Python call the values of the public enumerations: their words in order, with
 * '|' between them. The first is empty where the values start at 1. */
#ifndef BERTH_BASE_NAMES_H
#define BERTH_BASE_NAMES_H

#include <stddef.h>
#include <string.h>

#define BERTH_MEMORY_TYPE_NAMES                                                                   \
    "|opaque-fd|raw-fd|dma-buf|host-pointer|shared-name|file-path|opaque-win32|opaque-win32-kmt|" \
    "d3d12-heap|d3d12-resource|d3d11-resource|d3d11-resource-kmt|nvscibuf"
#define BERTH_SEMAPHORE_TYPE_NAMES                                                 \
    "|timeline-fd|binary-fd|keyed-mutex-fd|sync-file|timeline-win32|binary-win32|" \
    "binary-win32-kmt|d3d12-fence|d3d11-fence|d3d11-keyed-mutex|d3d11-keyed-mutex-kmt|nvscisync"

#define BERTH_FORMAT_NAMES                                                                        \
    "|r8|rg8|rgb8|rgba8|bgr8|bgra8|r16|rg16|rgba16|r16f|rg16f|rgba16f|r32f|rg32f|rgb32f|rgba32f|" \
    "nv12|i420|yuyv|nv21|uyvy|p010|i010|i422|i444"
#define BERTH_SEMAPHORE_KIND_NAMES "|timeline|binary|keyed-mutex"
#define BERTH_MATRIX_NAMES "auto|bt601|bt709|bt2020"
#define BERTH_RANGE_NAMES "limited|full"
#define BERTH_SITING_NAMES "left|center|top-left|top|bottom-left|bottom"
#define BERTH_FILTER_NAMES "bilinear|antialiased"
#define BERTH_FIT_NAMES "stretch|letterbox"
#define BERTH_ORDER_NAMES "rgb|bgr|gray|rgba|alpha"
#define BERTH_LAYOUT_NAMES "nchw|nhwc"

/* An array, by berth_device_id_kind. */
#define BERTH_DEVICE_ID_NAMES \
    { "uuid", "luid", "pci", "model" }

/* The word for a value, which is `length` long. NULL past the last. */
static inline const char *berth_names_word(const char *names, int value, size_t *length) {
    for (; names && value > 0; value--) {
        names = strchr(names, '|');
        names = names ? names + 1 : NULL;
    }
    *length = names ? strcspn(names, "|") : 0;
    return names;
}

/* -1 where no value has that name. */
static inline int berth_names_find(const char *names, const char *name) {
    size_t length = 0;
    const char *word = NULL;
    for (int value = 0; *name && (word = berth_names_word(names, value, &length)); value++)
        if (strlen(name) == length && strncmp(word, name, length) == 0)
            return value;
    return -1;
}

#endif

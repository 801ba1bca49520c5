/* Memory that is shared with another process or API. */
#ifndef BERTH_MEMORY_H
#define BERTH_MEMORY_H

#include <berth/device.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct berth_memory berth_memory;

typedef enum berth_memory_flags {
    /* Never written through this import. The one way to import an object that is not writable. */
    BERTH_MEMORY_READ_ONLY = 1,
    /* Refuse an object that its owner could shrink, which would crash whoever reads it. Without
     * this flag the caller vouches for the size, as with mmap. */
    BERTH_MEMORY_SEALED = 2,
    /* A Vulkan dedicated allocation. GPU drivers must be told; the CPU devices do not care. */
    BERTH_MEMORY_DEDICATED = 4,
    /* Take a host pointer on trust, with no system call, as for a decoder's every frame. Only the
     * bytes that are used need exist. */
    BERTH_MEMORY_UNCHECKED = 8,
} berth_memory_flags;

typedef struct berth_memory_desc {
    size_t struct_size;
    berth_memory_type type;
    uint32_t flags;
    /* The type says which of these three is read. */
    berth_handle handle;
    void *pointer;
    const char *name;
    /* At most the object's real size. 0 takes all of it, where the object tells its size. */
    size_t size;
} berth_memory_desc;

/* Zeroed, aligned to a page, and sealed so that no other process can resize it. */
BERTH_API berth_status berth_memory_create(berth_device *device, size_t size,
                                           berth_memory **memory);
/* Touches no page, so it takes the same time for any size. */
BERTH_API berth_status berth_memory_import(berth_device *device, const berth_memory_desc *desc,
                                           berth_memory **memory);
/* A new handle, which the caller closes. */
BERTH_API berth_status berth_memory_export(const berth_memory *memory, berth_memory_type type,
                                           berth_handle *handle);
BERTH_API void berth_memory_retain(berth_memory *memory);
BERTH_API void berth_memory_release(berth_memory *memory);

BERTH_API size_t berth_memory_size(const berth_memory *memory);
/* The first byte, in the device's address space. Valid while the memory is held. */
BERTH_API void *berth_memory_data(const berth_memory *memory);
/* The address of a buffer of `size` bytes at `offset`, after checking that it lies inside. */
BERTH_API berth_status berth_memory_map(const berth_memory *memory, size_t offset, size_t size,
                                        void **address);

/* Put these around your own reads and writes of a dma-buf. They do nothing for other memory. */
BERTH_API berth_status berth_memory_begin_access(const berth_memory *memory, bool write);
BERTH_API berth_status berth_memory_end_access(const berth_memory *memory, bool write);

/* Bytes that libberth has copied or converted in this process. The plugin counts its own. */
BERTH_API uint64_t berth_copied_bytes(void);

#ifdef __cplusplus
}
#endif

#endif

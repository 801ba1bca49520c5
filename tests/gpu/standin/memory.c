#include "gpu/standin/system.h"

enum { ALIGNMENT = 256 };
static const uintptr_t tag = (uintptr_t)0x0D0D << 48;

void *tagged(void *bytes) {
    return (void *)((uintptr_t)bytes | tag);
}

bool is_tagged(const void *address) {
    return (uintptr_t)address >> 48 == tag >> 48;
}

char *reachable(const void *address, size_t size) {
    char *found = NULL;
    lock();
    for (const object *each = first_object(); each && !found; each = each->next) {
        uintptr_t offset = (uintptr_t)address - (uintptr_t)each->handle;
        if (each->accessible && offset <= each->size && size <= each->size - offset)
            found = each->bytes + offset;
    }
    unlock();
    return found;
}

object *create_region(object_kind kind, char *bytes, size_t size, bool on_device) {
    lock();
    object *made = object_create(kind);
    made->bytes = bytes;
    made->size = size;
    made->handle = on_device ? tagged(bytes) : bytes;
    made->accessible = kind != RANGE;
    unlock();
    return made;
}

/* With no fd, new memory that ends at the guard. */
static object *map_region(object_kind kind, int fd, size_t size) {
    size_t whole = round_up(size, GUARD);
    char *start = map_pages(fd, whole);
    if (fd < 0)
        memset(start, 0xFF, whole);
    object *made = create_region(kind, fd < 0 ? start + whole - round_up(size, ALIGNMENT) : start,
                                 size, kind != HOST_ALLOCATION);
    made->type = (int)(made->bytes - start);
    return made;
}

int free_region(object *dead) {
    unmap_pages(dead->bytes - dead->type, round_up(dead->size, GUARD));
    object_destroy(dead);
    return 0;
}

int driver_allocate(void **address, size_t size) {
    MAY_FAIL();
    RULE(size > 0, "an allocation is empty");
    if (size > CAPACITY)
        return BERTH_GPU_OUT_OF_MEMORY;
    *address = map_region(ALLOCATION, -1, size)->handle;
    return 0;
}

int driver_deallocate(void *address) {
    forbid_pending_wait("freeing memory");
    object *dead = object_of(address, ALLOCATION);
    standin.mapped_buffers -= dead->parent != NULL;
    return free_region(dead);
}

int driver_host_allocate(void **address, size_t size, unsigned flags) {
    MAY_FAIL();
    RULE(flags == BERTH_GPU_HOST_MAPPED, "host memory is not mapped for the device");
    *address = map_region(HOST_ALLOCATION, -1, size)->handle;
    return 0;
}

int driver_host_deallocate(void *address) {
    forbid_pending_wait("freeing host memory");
    return free_region(object_of(address, HOST_ALLOCATION));
}

int driver_host_register(void *address, size_t size, unsigned flags) {
    MAY_FAIL();
    RULE(flags & BERTH_GPU_HOST_MAPPED, "host memory is not mapped for the device");
    create_region(REGISTRATION, address, size, false);
    return 0;
}

int driver_host_unregister(void *address) {
    forbid_pending_wait("unregistering host memory");
    RULE(is_mapped(address), "host memory was unmapped while it was registered");
    object_destroy(object_of(address, REGISTRATION));
    return 0;
}

int driver_host_address(void **address, void *host, unsigned flags) {
    MAY_FAIL();
    *address = object_of(host, REGISTRATION)->handle;
    return flags ? BERTH_GPU_INVALID_VALUE : 0;
}

int driver_memory_import(void **external, const berth_gpu_memory_desc *desc) {
    static const uint32_t zeros[16];
    MAY_FAIL();
    standin.memory = *desc;
    RULE(memcmp(desc->reserved, zeros, sizeof zeros) == 0, "reserved fields are not zero");
    RULE(desc->flags == BERTH_GPU_DEDICATED || desc->type < BERTH_GPU_MEMORY_D3D12_RESOURCE ||
             desc->type > BERTH_GPU_MEMORY_D3D11_RESOURCE_KMT,
         "a Direct3D resource lacks the dedicated flag");
    bool by_fd = desc->type == BERTH_GPU_MEMORY_FD || desc->type == BERTH_CUDA_MEMORY_DMA_BUF;
    bool by_object = desc->type == BERTH_GPU_MEMORY_NVSCIBUF;
    RULE(!STANDIN_HIP || desc->type < BERTH_GPU_MEMORY_NVSCIBUF, "HIP has no type %d", desc->type);
    int fd = by_fd ? desc->handle.fd : by_object ? -1 : open_win32(desc->handle, STANDIN_MEMORY);
    if (!by_object && (fd < 0 || !is_named(fd, STANDIN_MEMORY)))
        return STANDIN_HIP && by_fd ? BERTH_GPU_OUT_OF_MEMORY : BERTH_GPU_INVALID_VALUE;
    if (!by_object && desc->size > size_of_file(fd)) {
        RULE(!STANDIN_HIP || !by_fd, "HIP does not check a size, and this one is too large");
        RULE(by_fd || close_file(fd), "a handle was closed");
        return BERTH_GPU_INVALID_VALUE;
    }
    object *made = *external = object_create(EXTERNAL_MEMORY);
    made->type = desc->type;
    made->fd = fd;
    made->size = desc->size;
    return 0;
}

int driver_memory_map(void **address, void *external, const berth_gpu_buffer_desc *desc) {
    MAY_FAIL();
    object *whole = object_of(external, EXTERNAL_MEMORY);
    RULE(desc->offset == 0 && desc->size == whole->size && !desc->flags && whole->users++ == 0,
         "imported memory is to be mapped once, and whole");
    object *buffer = map_region(ALLOCATION, whole->fd, whole->size);
    buffer->parent = whole;
    standin.mapped_buffers++;
    *address = buffer->handle;
    return 0;
}

int driver_memory_destroy(void *external) {
    object *dead = object_of(external, EXTERNAL_MEMORY);
    RULE(dead->fd < 0 || is_named(dead->fd, STANDIN_MEMORY), "an import's fd was closed");
    if (dead->fd >= 0 && !(STANDIN_HIP && dead->type == BERTH_GPU_MEMORY_FD))
        close_file(dead->fd);
    object_destroy(dead);
    return 0;
}

int driver_mipmap_map(void **mipmap, void *external, const berth_cuda_mipmap_desc *desc) {
    MAY_FAIL();
    RULE(desc->levels > 0 && desc->channels != 3, "no array has this shape");
    object *made = *mipmap = object_create(MIPMAP);
    made->mipmap = standin.mipmap = *desc;
    made->parent = object_of(external, EXTERNAL_MEMORY);
    made->parent->users++;
    return 0;
}

int driver_mipmap_level(void **array, void *mipmap, unsigned level) {
    MAY_FAIL();
    RULE(level < object_of(mipmap, MIPMAP)->mipmap.levels, "the array lacks level %u", level);
    *array = (char *)mipmap + level;
    return 0;
}

int driver_mipmap_destroy(void *mipmap) {
    forbid_pending_wait("destroying an array");
    object_destroy(object_of(mipmap, MIPMAP));
    return 0;
}

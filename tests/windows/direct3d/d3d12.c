#include "gpu/standin/control.h"
#include "windows/direct3d/standin.h"

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Any object. Each kind uses the fields that it needs. */
typedef struct object {
    const void *methods;
    int adapter;
    /* Of a buffer or a fence. */
    HANDLE mapping;
    void *bytes;
    bool shared, visible;
    /* Of a fence, which serves one request for an event at a time. */
    HANDLE watcher, event;
    uint64_t wanted;
    _Atomic bool dropped;
    /* Of a command list, which holds one copy. */
    char *to, *from;
    size_t size;
} object;

/* Objects that are alive, for tests to count. */
STANDIN_EXPORT _Atomic long standin_objects;

static object *create(const void *methods, const void *device, void **result) {
    object *made = *result = calloc(1, sizeof *made);
    if (!made)
        abort();
    *made = (object){methods, device ? ((const object *)device)->adapter : 0, .mapping = NULL};
    standin_objects++;
    return made;
}

static void drop_request(object *fence) {
    if (!fence->watcher)
        return;
    fence->dropped = true;
    WaitForSingleObject(fence->watcher, INFINITE);
    CloseHandle(fence->watcher);
    CloseHandle(fence->event);
    fence->dropped = false;
}

/* Nobody adds a reference. */
static ULONG release(object *self) {
    drop_request(self);
    if (self->mapping && !(UnmapViewOfFile(self->bytes) && CloseHandle(self->mapping)))
        abort();
    free(self);
    standin_objects--;
    return 0;
}

/* C has no other way to give one function to every table. */
#define METHOD(name, function) .name = (void *)(function)

static HANDLE duplicate(HANDLE handle) {
    HANDLE made = NULL;
    DuplicateHandle(GetCurrentProcess(), handle, GetCurrentProcess(), &made, 0, FALSE,
                    DUPLICATE_SAME_ACCESS);
    return made;
}

/* The name is what a GPU's stand-in goes by. */
static void add_memory(object *self, const char *kind, size_t size) {
    static _Atomic unsigned count;
    char name[128];
    (void)snprintf(name, sizeof name, "%s-adapter-%d-%lu-%u", kind, self->adapter,
                   GetCurrentProcessId(), count++);
    self->mapping =
        CreateFileMappingA(INVALID_HANDLE_VALUE, NULL, PAGE_READWRITE, 0, (DWORD)size, name);
    self->bytes = MapViewOfFile(self->mapping, FILE_MAP_WRITE, 0, 0, 0);
}

/* Fences */

/* After its published part, the memory says whose it is. */
typedef struct fence_state {
    standin_fence published;
    uint32_t mark;
} fence_state;
enum { FENCE_MARK = 0x0FE9CE00 };

static UINT64 read_fence(const object *self) {
    return ((standin_fence *)self->bytes)->value;
}

static HRESULT signal_fence(const object *self, UINT64 value) {
    ((standin_fence *)self->bytes)->value = value;
    return S_OK;
}

static DWORD WINAPI watch(void *fence) {
    object *self = fence;
    while (!self->dropped && read_fence(self) < self->wanted)
        Sleep(1);
    return self->dropped || SetEvent(self->event);
}

static HRESULT await_fence(object *self, UINT64 value, HANDLE event) {
    while (!event && read_fence(self) < value)
        Sleep(1);
    if (!event)
        return S_OK;
    drop_request(self);
    ((standin_fence *)self->bytes)->requests++;
    self->wanted = value;
    self->event = duplicate(event);
    self->watcher = CreateThread(NULL, 0, watch, self, 0, NULL);
    return self->event && self->watcher ? S_OK : E_INVALIDARG;
}

static const ID3D12FenceVtbl fence_methods = {
    METHOD(Release, release), METHOD(GetCompletedValue, read_fence), METHOD(Signal, signal_fence),
    METHOD(SetEventOnCompletion, await_fence)};

static HRESULT create_fence(object *device, UINT64 value, D3D12_FENCE_FLAGS flags,
                            const IID *wanted, void **result) {
    (void)wanted;
    object *made = create(&fence_methods, device, result);
    made->shared = flags & D3D12_FENCE_FLAG_SHARED;
    add_memory(made, STANDIN_SEMAPHORE, sizeof(fence_state));
    ((fence_state *)made->bytes)->mark = FENCE_MARK + made->adapter;
    return signal_fence(made, value);
}

/* Buffers and their copies */

static HRESULT map(const object *self, UINT part, const D3D12_RANGE *range, void **bytes) {
    (void)range;
    *bytes = self->bytes;
    return self->visible && part == 0 ? S_OK : E_INVALIDARG;
}

static HRESULT create_buffer(object *device, const D3D12_HEAP_PROPERTIES *heap,
                             D3D12_HEAP_FLAGS flags, const D3D12_RESOURCE_DESC *desc,
                             D3D12_RESOURCE_STATES state, const void *clear, const IID *wanted,
                             void **result) {
    static const ID3D12ResourceVtbl methods = {METHOD(Release, release), METHOD(Map, map)};
    (void)state, (void)clear, (void)wanted;
    bool visible = heap->Type != D3D12_HEAP_TYPE_DEFAULT;
    bool shared = flags & D3D12_HEAP_FLAG_SHARED;
    if (visible && shared)
        return E_INVALIDARG;
    object *made = create(&methods, device, result);
    made->visible = visible;
    made->shared = shared;
    add_memory(made, STANDIN_MEMORY, desc->Width);
    return S_OK;
}

static void record_copy(object *self, const object *to, UINT64 to_offset, const object *from,
                        UINT64 from_offset, UINT64 size) {
    self->to = (char *)to->bytes + to_offset;
    self->from = (char *)from->bytes + from_offset;
    self->size = size;
}

static HRESULT close_list(const object *self) {
    return self->size ? S_OK : E_FAIL;
}

static HRESULT create_list(object *device, UINT nodes, D3D12_COMMAND_LIST_TYPE type,
                           void *allocator, void *pipeline, const IID *wanted, void **result) {
    static const ID3D12GraphicsCommandListVtbl methods = {
        METHOD(Release, release), METHOD(CopyBufferRegion, record_copy), METHOD(Close, close_list)};
    (void)nodes, (void)type, (void)allocator, (void)pipeline, (void)wanted;
    create(&methods, device, result);
    return S_OK;
}

static HRESULT create_allocator(object *device, D3D12_COMMAND_LIST_TYPE type, const IID *wanted,
                                void **result) {
    static const ID3D12CommandAllocatorVtbl methods = {METHOD(Release, release)};
    (void)type, (void)wanted;
    create(&methods, device, result);
    return S_OK;
}

/* Queues */

static void execute(const object *self, UINT count, const object *const *lists) {
    (void)self;
    for (UINT i = 0; i < count; i++)
        memcpy(lists[i]->to, lists[i]->from, lists[i]->size);
}

static HRESULT signal_from_queue(const object *self, const object *fence, UINT64 value) {
    (void)self;
    return signal_fence(fence, value);
}

static HRESULT wait_in_queue(const object *self, object *fence, UINT64 value) {
    (void)self;
    return await_fence(fence, value, NULL);
}

static HRESULT create_queue(object *device, const void *desc, const IID *wanted, void **result) {
    static const ID3D12CommandQueueVtbl methods = {
        METHOD(Release, release), METHOD(ExecuteCommandLists, execute),
        METHOD(Signal, signal_from_queue), METHOD(Wait, wait_in_queue)};
    (void)desc, (void)wanted;
    create(&methods, device, result);
    return S_OK;
}

/* Sharing. An object's name is that of its file mapping, so none can be given. */

static HRESULT share(object *device, const object *child, const void *security, DWORD access,
                     const wchar_t *name, HANDLE *handle) {
    (void)device, (void)security;
    if (!child->shared || access != GENERIC_ALL || name)
        return E_INVALIDARG;
    *handle = duplicate(child->mapping);
    return S_OK;
}

static HRESULT open_name(object *device, const wchar_t *name, DWORD access, HANDLE *handle) {
    (void)device;
    *handle = access == GENERIC_ALL ? OpenFileMappingW(FILE_MAP_ALL_ACCESS, FALSE, name) : NULL;
    return *handle ? S_OK : E_INVALIDARG;
}

static HRESULT open_handle(object *device, HANDLE handle, const IID *wanted, void **result) {
    fence_state *state = MapViewOfFile(handle, FILE_MAP_WRITE, 0, 0, 0);
    if (!state || state->mark != (uint32_t)FENCE_MARK + device->adapter ||
        !IsEqualIID(wanted, &IID_ID3D12Fence)) {
        UnmapViewOfFile(state);
        return E_INVALIDARG;
    }
    object *made = create(&fence_methods, device, result);
    made->mapping = duplicate(handle);
    made->bytes = state;
    return S_OK;
}

HRESULT WINAPI D3D12CreateDevice(IUnknown *adapter, D3D_FEATURE_LEVEL feature_level, const IID *iid,
                                 void **device) {
    static const ID3D12DeviceVtbl methods = {METHOD(Release, release),
                                             METHOD(CreateCommandQueue, create_queue),
                                             METHOD(CreateCommandAllocator, create_allocator),
                                             METHOD(CreateCommandList, create_list),
                                             METHOD(CreateCommittedResource, create_buffer),
                                             METHOD(CreateFence, create_fence),
                                             METHOD(CreateSharedHandle, share),
                                             METHOD(OpenSharedHandleByName, open_name),
                                             METHOD(OpenSharedHandle, open_handle)};
    if (feature_level < D3D_FEATURE_LEVEL_11_0 || !IsEqualIID(iid, &IID_ID3D12Device))
        return E_INVALIDARG;
    create(&methods, NULL, device)->adapter = ((const standin_adapter *)adapter)->index;
    return S_OK;
}

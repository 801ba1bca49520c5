#include "renderer.h"

#define COBJMACROS
#include <initguid.h> /* the next two then define their ids */

#include <d3d12.h>
#include <dxgi1_4.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(call) check(call, #call)

/* Each frame repeats the same two copies, so they are recorded once. */
enum { UPLOAD, READBACK, STAGES };

struct renderer {
    ID3D12Device *device;
    ID3D12CommandQueue *queue;
    ID3D12CommandAllocator *allocator;
    ID3D12Fence *fence;
    ID3D12Resource *buffer;
    ID3D12Resource *stages[STAGES];
    void *staged[STAGES];
    ID3D12GraphicsCommandList *copies[STAGES];
};

void die(const char *what, const char *why) {
    (void)fprintf(stderr, "%s: %s\n", what, why);
    exit(EXIT_FAILURE);
}

static void check(HRESULT result, const char *call) {
    char why[32];
    (void)snprintf(why, sizeof why, "error %#lx", (unsigned long)result);
    if (FAILED(result))
        die(call, why);
}

static ID3D12Device *create_device(const LUID *luid) {
    IDXGIFactory4 *factory;
    IDXGIAdapter1 *adapter;
    ID3D12Device *device;
    CHECK(CreateDXGIFactory1(&IID_IDXGIFactory4, (void **)&factory));
    if (luid)
        CHECK(
            IDXGIFactory4_EnumAdapterByLuid(factory, *luid, &IID_IDXGIAdapter1, (void **)&adapter));
    else
        CHECK(IDXGIFactory4_EnumAdapters1(factory, 0, &adapter));
    CHECK(D3D12CreateDevice((IUnknown *)adapter, D3D_FEATURE_LEVEL_11_0, &IID_ID3D12Device,
                            (void **)&device));
    IDXGIAdapter1_Release(adapter);
    IDXGIFactory4_Release(factory);
    return device;
}

static ID3D12Resource *create_buffer(const renderer *self, D3D12_HEAP_PROPERTIES heap,
                                     D3D12_HEAP_FLAGS flags, D3D12_RESOURCE_STATES state) {
    D3D12_RESOURCE_DESC desc = {.Dimension = D3D12_RESOURCE_DIMENSION_BUFFER,
                                .Width = BUFFER_SIZE,
                                .Height = 1,
                                .DepthOrArraySize = 1,
                                .MipLevels = 1,
                                .SampleDesc.Count = 1,
                                .Layout = D3D12_TEXTURE_LAYOUT_ROW_MAJOR};
    ID3D12Resource *buffer;
    CHECK(ID3D12Device_CreateCommittedResource(self->device, &heap, flags, &desc, state, NULL,
                                               &IID_ID3D12Resource, (void **)&buffer));
    return buffer;
}

/* A buffer in the common state needs no barrier, and returns to that state after each submission.
 */
static void record_copy(renderer *self, int stage) {
    bool up = stage == UPLOAD;
    D3D12_HEAP_PROPERTIES heap = {.Type = up ? D3D12_HEAP_TYPE_UPLOAD : D3D12_HEAP_TYPE_READBACK};
    ID3D12Resource *staging = self->stages[stage] =
        create_buffer(self, heap, D3D12_HEAP_FLAG_NONE,
                      up ? D3D12_RESOURCE_STATE_GENERIC_READ : D3D12_RESOURCE_STATE_COPY_DEST);
    CHECK(ID3D12Resource_Map(staging, 0, NULL, &self->staged[stage]));
    CHECK(ID3D12Device_CreateCommandList(self->device, 0, D3D12_COMMAND_LIST_TYPE_DIRECT,
                                         self->allocator, NULL, &IID_ID3D12GraphicsCommandList,
                                         (void **)&self->copies[stage]));
    ID3D12GraphicsCommandList_CopyBufferRegion(self->copies[stage], up ? self->buffer : staging, 0,
                                               up ? staging : self->buffer, up ? 0 : FRAME_SIZE,
                                               FRAME_SIZE);
    CHECK(ID3D12GraphicsCommandList_Close(self->copies[stage]));
}

renderer *renderer_open(const LUID *adapter, bool shared) {
    static const D3D12_HEAP_PROPERTIES on_gpu = {.Type = D3D12_HEAP_TYPE_DEFAULT};
    /* Cached, unlike an upload heap, which the CPU reads very slowly. */
    static const D3D12_HEAP_PROPERTIES on_host = {.Type = D3D12_HEAP_TYPE_CUSTOM,
                                                  .CPUPageProperty =
                                                      D3D12_CPU_PAGE_PROPERTY_WRITE_BACK,
                                                  .MemoryPoolPreference = D3D12_MEMORY_POOL_L0};
    renderer *self = calloc(1, sizeof *self);
    if (!self)
        die("the renderer", "out of memory");
    ID3D12Device *device = self->device = create_device(adapter);
    D3D12_COMMAND_QUEUE_DESC queue = {.Type = D3D12_COMMAND_LIST_TYPE_DIRECT};
    CHECK(ID3D12Device_CreateCommandQueue(device, &queue, &IID_ID3D12CommandQueue,
                                          (void **)&self->queue));
    CHECK(ID3D12Device_CreateCommandAllocator(device, queue.Type, &IID_ID3D12CommandAllocator,
                                              (void **)&self->allocator));
    CHECK(ID3D12Device_CreateFence(device, 0, D3D12_FENCE_FLAG_SHARED, &IID_ID3D12Fence,
                                   (void **)&self->fence));
    self->buffer = create_buffer(self, shared ? on_gpu : on_host,
                                 shared ? D3D12_HEAP_FLAG_SHARED : D3D12_HEAP_FLAG_NONE,
                                 D3D12_RESOURCE_STATE_COMMON);
    record_copy(self, UPLOAD);
    record_copy(self, READBACK);
    return self;
}

void renderer_close(renderer *self) {
    for (int stage = 0; stage < STAGES; stage++) {
        ID3D12GraphicsCommandList_Release(self->copies[stage]);
        ID3D12Resource_Release(self->stages[stage]);
    }
    ID3D12Resource_Release(self->buffer);
    ID3D12Fence_Release(self->fence);
    ID3D12CommandAllocator_Release(self->allocator);
    ID3D12CommandQueue_Release(self->queue);
    ID3D12Device_Release(self->device);
    free(self);
}

static HANDLE share(const renderer *self, void *object) {
    HANDLE handle;
    CHECK(ID3D12Device_CreateSharedHandle(self->device, object, NULL, GENERIC_ALL, NULL, &handle));
    return handle;
}

HANDLE renderer_share_buffer(const renderer *self) {
    return share(self, self->buffer);
}

HANDLE renderer_share_fence(const renderer *self) {
    return share(self, self->fence);
}

void *renderer_map_buffer(const renderer *self) {
    void *bytes;
    CHECK(ID3D12Resource_Map(self->buffer, 0, NULL, &bytes));
    return bytes;
}

static void copy_and_signal(const renderer *self, int stage, uint64_t value) {
    ID3D12CommandQueue_ExecuteCommandLists(self->queue, 1,
                                           (ID3D12CommandList *const *)&self->copies[stage]);
    CHECK(ID3D12CommandQueue_Signal(self->queue, self->fence, value));
}

void renderer_draw(const renderer *self, const float *frame, uint64_t drawn) {
    memcpy(self->staged[UPLOAD], frame, FRAME_SIZE);
    copy_and_signal(self, UPLOAD, drawn);
}

const float *renderer_read(const renderer *self, uint64_t computed) {
    CHECK(ID3D12CommandQueue_Wait(self->queue, self->fence, computed));
    copy_and_signal(self, READBACK, computed + 1);
    CHECK(ID3D12Fence_SetEventOnCompletion(self->fence, computed + 1, NULL)); /* blocks */
    return self->staged[READBACK];
}

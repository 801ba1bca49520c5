/* A Direct3D 12 fence. Direct3D is opened by the first import, so nobody else pays for it. */
#include "os/fence.h"

#include "os/library.h"
#include "os/windows/win32.h"

#define COBJMACROS
#include <initguid.h> /* the next two then define their ids, so no library is linked */

#include <d3d12.h>
#include <dxgi.h>

typedef HRESULT WINAPI factory_maker(const IID *wanted, void **factory);

static berth_status check(HRESULT result, const char *action) {
    SetLastError((DWORD)result);
    return FAILED(result) ? berth_os_fail(action) : BERTH_OK;
}

static berth_status look_up(const char *library_name, const char *name, void **function) {
    void *library = NULL;
    BERTH_TRY(berth_os_library_open(library_name, &library));
    *function = berth_os_library_symbol(library, name);
    return *function ? BERTH_OK : BERTH_FAIL(BERTH_UNSUPPORTED, "%s lacks %s", library_name, name);
}

/* The fence keeps its device alive. */
static void open_on(ID3D12Device *device, berth_handle handle, const wchar_t *name, void **fence) {
    HANDLE named = NULL;
    if (name && FAILED(ID3D12Device_OpenSharedHandleByName(device, name, GENERIC_ALL, &named)))
        return;
    if (FAILED(ID3D12Device_OpenSharedHandle(device, name ? named : (HANDLE)handle,
                                             &IID_ID3D12Fence, fence)))
        *fence = NULL;
    berth_os_handle_close((berth_handle)named);
}

/* A handle does not tell its adapter, and most open on no other. */
static berth_status open_on_any_adapter(berth_handle handle, const wchar_t *name, void **fence) {
    void *make_factory = NULL;
    void *make_device = NULL;
    IDXGIFactory1 *factory = NULL;
    BERTH_TRY(look_up("dxgi.dll", "CreateDXGIFactory1", &make_factory));
    BERTH_TRY(look_up("d3d12.dll", "D3D12CreateDevice", &make_device));
    BERTH_TRY(check(((factory_maker *)make_factory)(&IID_IDXGIFactory1, (void **)&factory),
                    "list the adapters"));
    IDXGIAdapter1 *adapter = NULL;
    for (UINT i = 0; !*fence && SUCCEEDED(IDXGIFactory1_EnumAdapters1(factory, i, &adapter)); i++) {
        ID3D12Device *device = NULL;
        if (SUCCEEDED(
                ((PFN_D3D12_CREATE_DEVICE)make_device)((IUnknown *)adapter, D3D_FEATURE_LEVEL_11_0,
                                                       &IID_ID3D12Device, (void **)&device))) {
            open_on(device, handle, name, fence);
            ID3D12Device_Release(device);
        }
        IDXGIAdapter1_Release(adapter);
    }
    IDXGIFactory1_Release(factory);
    return *fence
               ? BERTH_OK
               : BERTH_FAIL(BERTH_INVALID_ARGUMENT, "no adapter opens it as a shared D3D12 fence");
}

berth_status berth_os_fence_import(const berth_semaphore_desc *desc, berth_os_fence *fence) {
    bool is_fence = desc->type == BERTH_SEMAPHORE_D3D12_FENCE;
    berth_handle duplicate = BERTH_NO_HANDLE;
    if (!is_fence || !desc->pointer)
        BERTH_TRY(berth_os_handle_duplicate(desc->handle, &duplicate));
    void *opened = NULL;
    berth_status status =
        is_fence ? open_on_any_adapter(duplicate, desc->pointer, &opened)
                 : BERTH_FAIL(BERTH_INVALID_ARGUMENT,
                              "the handle is not a Berth semaphore, and this device takes none of "
                              "Vulkan's as that type: share a D3D12 fence instead");
    berth_os_handle_close(duplicate);
    *fence = (berth_os_fence){.kind = BERTH_TIMELINE, .object = (intptr_t)opened};
    return status;
}

static ID3D12Fence *native(const berth_os_fence *fence) {
    return (ID3D12Fence *)fence->object;
}

void berth_os_fence_close(const berth_os_fence *fence) {
    ID3D12Fence_Release(native(fence));
}

berth_status berth_os_fence_query(const berth_os_fence *fence, uint64_t *value) {
    *value = ID3D12Fence_GetCompletedValue(native(fence));
    /* This value ends every wait, though the work was never done. */
    if (*value == UINT64_MAX)
        return BERTH_FAIL(BERTH_FAILED, "the fence's Direct3D device has been removed");
    return BERTH_OK;
}

berth_status berth_os_fence_signal(const berth_os_fence *fence, uint64_t value) {
    if (value == UINT64_MAX)
        return BERTH_FAIL(BERTH_INVALID_ARGUMENT, "Direct3D keeps UINT64_MAX for a removed device");
    return check(ID3D12Fence_Signal(native(fence), value), "signal the fence");
}

berth_status berth_os_fence_wait(const berth_os_fence *fence, uint64_t value, uint64_t deadline_ns,
                                 berth_handle *event) {
    for (;;) {
        uint64_t reached = 0;
        BERTH_TRY(berth_os_fence_query(fence, &reached));
        if (reached >= value)
            return BERTH_OK;
        DWORD timeout = berth_win32_milliseconds_until(deadline_ns);
        if (timeout == 0)
            return BERTH_TIMEOUT;
        /* A request for an event cannot be withdrawn, so a wait makes only one. */
        if (*event == BERTH_NO_HANDLE) {
            BERTH_TRY(berth_win32_event_create((HANDLE *)event));
            BERTH_TRY(check(ID3D12Fence_SetEventOnCompletion(native(fence), value, (HANDLE)*event),
                            "wait for the fence"));
        }
        /* The event counts even if somebody has since set the fence back, as Direct3D allows. */
        if (WaitForSingleObject((HANDLE)*event, timeout) == WAIT_OBJECT_0)
            return berth_os_fence_query(fence, &reached);
    }
}

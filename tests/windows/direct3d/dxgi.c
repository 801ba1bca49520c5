#include "windows/direct3d/standin.h"

#include <stdbool.h>
#include <string.h>

/* These objects last for good. */
static ULONG release_adapter(IDXGIAdapter1 *self) {
    (void)self;
    return 1;
}

static ULONG release_factory(IDXGIFactory4 *self) {
    (void)self;
    return 1;
}

static const IDXGIAdapter1Vtbl adapter_methods = {.Release = release_adapter};
static standin_adapter adapters[ADAPTERS] = {
    {{&adapter_methods}, 0}, {{&adapter_methods}, 1}, {{&adapter_methods}, 2}};

static HRESULT find_by_index(IDXGIFactory4 *self, UINT index, IDXGIAdapter1 **adapter) {
    (void)self;
    *adapter = index < ADAPTERS ? &adapters[index].base : NULL;
    return *adapter ? S_OK : DXGI_ERROR_NOT_FOUND;
}

static HRESULT find_by_luid(IDXGIFactory4 *self, LUID luid, const IID *wanted, void **adapter) {
    static const uint64_t luids[ADAPTERS] = {1, 0xBCBCBCBCBCBCBCBC, 0xA8A7A6A5A4A3A2A1};
    UINT index = 0;
    while (index < ADAPTERS && memcmp(&luids[index], &luid, sizeof luid) != 0)
        index++;
    return IsEqualIID(wanted, &IID_IDXGIAdapter1)
               ? find_by_index(self, index, (IDXGIAdapter1 **)adapter)
               : E_NOINTERFACE;
}

/* ONNX Runtime asks for a later factory, and does without. */
HRESULT WINAPI CreateDXGIFactory1(const IID *riid, void **factory) {
    static const IDXGIFactory4Vtbl methods = {.Release = release_factory,
                                              .EnumAdapters1 = find_by_index,
                                              .EnumAdapterByLuid = find_by_luid};
    static IDXGIFactory4 only = {&methods};
    bool known = IsEqualIID(riid, &IID_IDXGIFactory1) || IsEqualIID(riid, &IID_IDXGIFactory4);
    *factory = known ? &only : NULL;
    return known ? S_OK : E_NOINTERFACE;
}

HRESULT WINAPI CreateDXGIFactory2(UINT flags, const IID *iid, void **factory) {
    (void)flags;
    return CreateDXGIFactory1(iid, factory);
}

/* Stand-ins for dxgi.dll and d3d12.dll, since Wine's cannot share an object. They have only the
 * methods that Berth and its example call, and a queue does its work before it returns.
 *
 * There are three adapters. The first is no GPU of Berth's, and the others have the LUIDs of the
 * stand-ins for cuda:0 and hip:0, which can import what is shared here. */
#ifndef BERTH_TESTS_WINDOWS_DIRECT3D_STANDIN_H
#define BERTH_TESTS_WINDOWS_DIRECT3D_STANDIN_H

#include "interop/windows/handles.h"

#define COBJMACROS
#define CONST_VTABLE
#include <initguid.h>

#include <d3d12.h>
#include <dxgi1_4.h>

enum { ADAPTERS = 3 };

typedef struct standin_adapter {
    IDXGIAdapter1 base;
    int index;
} standin_adapter;

/* What a fence's shared handle maps. */
typedef struct standin_fence {
    _Atomic uint64_t value;
    _Atomic uint64_t requests; /* for an event */
} standin_fence;

#endif

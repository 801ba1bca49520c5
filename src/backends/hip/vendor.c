/* AMD's GPUs, through the HIP runtime of ROCm 6 or later. */
#include "backends/gpu/vendor.h"

#include <stdlib.h>
#include <string.h>

static const berth_gpu_driver *runtime;

/* HIP has no call for this alone. Where there is no LUID, it gives zeros. */
static int read_luid(char *luid, unsigned *node_mask, int device) {
    berth_hip_properties properties = {0};
    int result = runtime->device_properties(&properties, device);
    memcpy(luid, &properties.luid, sizeof properties.luid);
    *node_mask = properties.node_mask;
    return result == 0 && properties.luid == 0 ? BERTH_GPU_NOT_SUPPORTED : result;
}

/* On Linux, Vulkan's deviceUUID is not HIP's. AMD's Vulkan drivers give the PCI domain, bus, device
 * and function there, as four 32-bit words. */
static int derive_uuid(void *uuid, int device) {
    char address[32] = ""; /* as in "0000:c1:00.0" */
    int result = runtime->device_pci_id(address, sizeof address - 1, device);
    uint32_t words[4];
    char *next = address;
    for (size_t i = 0; i < BERTH_COUNT_OF(words); i++) {
        words[i] = (uint32_t)strtoul(next, &next, 16);
        next += *next != '\0';
    }
    memcpy(uuid, words, sizeof words);
    return result;
}

/* Only ROCm 6 and 7 are named: the descriptors of ROCm 5 are laid out differently. */
static bool load(berth_gpu_driver *driver) {
#define SYMBOL(ours, cuda, hip, ...) {#hip, offsetof(berth_gpu_driver, ours)},
    static const berth_gpu_symbol symbols[] = {BERTH_GPU_CALLS(SYMBOL) BERTH_HIP_CALLS(SYMBOL)};
    static const char *const libraries[] = {BERTH_HIP_LIBRARIES, NULL};
    if (berth_gpu_symbols_load(libraries, symbols, BERTH_COUNT_OF(symbols), driver) != BERTH_OK)
        return false;
    runtime = driver;
    driver->device_luid = read_luid;
    if (BERTH_AMD_UUID_IS_PCI_ADDRESS)
        driver->device_uuid = derive_uuid;
    return true;
}

/* On Linux HIP takes no semaphore, and some builds abort when offered one. The host works AMD's
 * own instead, as the DRM syncobjs that they are. On Windows it takes only these three: it would
 * open Vulkan's timeline as if that were a KMT handle. */
static bool describe(berth_gpu *gpu) {
    enum {
        MEMORY = BERTH_MEMORY_BIT(OPAQUE_NATIVE) | BERTH_MEMORY_BIT(DMA_BUF) |
                 BERTH_MEMORY_BIT(OPAQUE_WIN32_KMT) | BERTH_DIRECT3D_MEMORY,
        SEMAPHORES = BERTH_SEMAPHORE_BIT(BINARY_WIN32) | BERTH_SEMAPHORE_BIT(BINARY_WIN32_KMT) |
                     BERTH_SEMAPHORE_BIT(D3D12_FENCE),
    };
    berth_device *device = &gpu->device;
    gpu->processors = berth_gpu_attribute(gpu, BERTH_HIP_PROCESSORS);
    gpu->shared_bytes = (uint32_t)berth_gpu_attribute(gpu, BERTH_HIP_SHARED_BYTES);
    device->memory_imports = (MEMORY & BERTH_SYSTEM_MEMORY) | BERTH_MEMORY_BIT(RAW_FD);
    if (berth_gpu_attribute(gpu, BERTH_HIP_HAS_VIRTUAL_MEMORY))
        device->memory_exports = BERTH_MEMORY_BIT(OPAQUE_FD) & BERTH_SYSTEM_MEMORY;
    gpu->driver_semaphores = SEMAPHORES & BERTH_SYSTEM_SEMAPHORES;
    device->semaphore_imports |= gpu->driver_semaphores;
    return gpu->processors > 0;
}

static int enter(berth_gpu *gpu, int *saved) {
    int result = gpu->driver->current_device(saved);
    return result != 0 || *saved == gpu->ordinal ? result
                                                 : gpu->driver->choose_device(gpu->ordinal);
}

static void leave(const berth_gpu *gpu, int saved) {
    if (saved != gpu->ordinal)
        (void)gpu->driver->choose_device(saved);
}

static int copy(const berth_gpu *gpu, void *to, const void *from, size_t size, void *stream) {
    return gpu->driver->copy_by_kind(to, from, size, BERTH_HIP_COPY_ANY, stream);
}

static berth_status load_module(const berth_gpu *gpu, const berth_gpu_code *code, void **module) {
    /* HIP may read the binary at any time while the module is loaded, which is for good. */
    static char *binaries[BERTH_GPU_MOST_DEVICES][BERTH_GPU_MODULE_COUNT];
    char **binary = &binaries[gpu->ordinal][code->module];
    if (!*binary) {
        /* Left to find the architecture, hipRTC opens a library that only developers install. */
        berth_hip_properties properties = {0};
        BERTH_TRY(BERTH_GPU_CALL(gpu, device_properties, &properties, gpu->handle));
        BERTH_TRY(
            berth_hip_compile(gpu->driver, code->hip_source, properties.architecture, binary));
    }
    return BERTH_GPU_CALL(gpu, module_load, module, *binary);
}

const berth_gpu_vendor berth_hip_vendor = {
    "hip", 0x1002, false, false, load, describe, enter, leave, copy, load_module,
};

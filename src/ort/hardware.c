#include "ort/hardware.h"

#include <berth/ort.h>

#include <stdlib.h>
#include <string.h>
#include <strings.h>

/* ONNX Runtime's names for each kind of device. */
typedef struct device_kind {
    const char *device; /* ours, without the number */
    const char *provider, *vendor, *memory;
    OrtMemoryInfoDeviceType memory_type;
} device_kind;

static const device_kind kinds[] = {
    {"cpu", BERTH_EP_CPU, NULL, NULL, OrtMemoryInfoDeviceType_CPU},
    /* ONNX Runtime crashes on a stream for host memory. It keeps one maker of streams for each type
     * of device, so NPU leaves GPU to a real one in the same session. */
    {"cpu-stream", BERTH_EP_CPU_STREAM, NULL, BERTH_EP_CPU_STREAM, OrtMemoryInfoDeviceType_NPU},
    {"cuda", BERTH_EP_CUDA, "NVIDIA", "Cuda", OrtMemoryInfoDeviceType_GPU},
    {"hip", BERTH_EP_HIP, "AMD", "Hip", OrtMemoryInfoDeviceType_GPU},
};

static const device_kind *kind_of(const berth_device *device) {
    size_t length = strcspn(device->name, ":");
    const device_kind *kind = &kinds[BERTH_COUNT_OF(kinds) - 1];
    while (kind > kinds &&
           (strlen(kind->device) != length || memcmp(kind->device, device->name, length) != 0))
        kind--;
    return kind;
}

const char *berth_ort_provider_name(const berth_device *device) {
    return kind_of(device)->provider;
}

OrtStatus *berth_ort_memory_info_create(const berth_device *device, OrtMemoryInfo **info) {
    const device_kind *kind = kind_of(device);
    if (kind->memory_type == OrtMemoryInfoDeviceType_CPU)
        return berth_ort->CreateCpuMemoryInfo(OrtDeviceAllocator, OrtMemTypeDefault, info);
    return berth_ort->CreateMemoryInfo_V2(
        kind->memory, kind->memory_type,
        device->pci_vendor ? device->pci_vendor : BERTH_ORT_VENDOR_ID, device->ordinal,
        OrtDeviceMemoryType_DEFAULT, 0, OrtDeviceAllocator, info);
}

/* ONNX Runtime writes a LUID as a decimal number, and we write its bytes, the lowest first. */
static bool has_luid_of(const OrtKeyValuePairs *metadata, const berth_device *device) {
    const char *its = berth_ort->GetKeyValue(metadata, "LUID");
    const char *ours = berth_device_id(device, BERTH_DEVICE_LUID);
    return its && ours &&
           strtoull(its, NULL, 10) == __builtin_bswap64(strtoull(ours + strlen("luid:"), NULL, 16));
}

/* By its place on the bus, or on Windows by its LUID: ONNX Runtime's order is not the driver's, and
 * under WSL or in a virtual machine it may have missed the GPU. */
static OrtStatus *find_on_bus(berth_ort_factory *factory, const OrtHardwareDevice *const *known,
                              size_t count, const OrtHardwareDevice **hardware) {
    static const char key[] = "pci_bus_id";
    const char *id = berth_device_id(factory->device, BERTH_DEVICE_PCI);
    id = id ? id + strlen("pci:") : "";
    for (size_t i = 0; i < count; i++) {
        const OrtKeyValuePairs *metadata = berth_ort->HardwareDevice_Metadata(known[i]);
        const char *its = berth_ort->GetKeyValue(metadata, key);
        *hardware = known[i];
        if ((its && *id && strcasecmp(its, id) == 0) || has_luid_of(metadata, factory->device))
            return NULL;
    }
    OrtStatus *status = NULL;
    if (!factory->made_hardware) {
        OrtKeyValuePairs *metadata = NULL;
        berth_ort->CreateKeyValuePairs(&metadata);
        if (*id)
            berth_ort->AddKeyValuePair(metadata, key, id);
        status = berth_ort_ep_api->CreateHardwareDevice(
            OrtHardwareDeviceType_GPU, factory->device->pci_vendor, 0,
            kind_of(factory->device)->vendor, metadata, &factory->made_hardware);
        berth_ort->ReleaseKeyValuePairs(metadata);
    }
    *hardware = factory->made_hardware;
    return status;
}

OrtStatus *berth_ort_hardware_find(berth_ort_factory *factory,
                                   const OrtHardwareDevice *const *known, size_t count,
                                   const OrtHardwareDevice **hardware) {
    *hardware = NULL;
    if (!factory->device->computes_on_host)
        return find_on_bus(factory, known, count, hardware);
    for (size_t i = 0; i < count && !*hardware; i++)
        if (berth_ort->HardwareDevice_Type(known[i]) == OrtHardwareDeviceType_CPU)
            *hardware = known[i];
    return NULL;
}

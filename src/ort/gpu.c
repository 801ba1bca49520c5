#include "ort/gpu.h"

#include "backends/gpu/vendor.h"
#include "ops/gpu/plan.h"

#include <string.h>
#include <strings.h>

OrtStatus *berth_ort_gpu_memory_info(const berth_device *device, OrtMemoryInfo **info) {
    const berth_gpu *gpu = berth_gpu_of(device);
    return berth_ort->CreateMemoryInfo_V2(gpu->vendor == &berth_cuda_vendor ? "Cuda" : "Hip",
                                          OrtMemoryInfoDeviceType_GPU, gpu->vendor->pci_id,
                                          gpu->ordinal, OrtDeviceMemoryType_DEFAULT, 0,
                                          OrtDeviceAllocator, info);
}

/* By its place on the bus: ONNX Runtime's order is not the driver's, and under WSL or in a virtual
 * machine it may have missed the GPU. */
OrtStatus *berth_ort_gpu_hardware(berth_ort_factory *factory, const OrtHardwareDevice *const *known,
                                  size_t count, const OrtHardwareDevice **hardware) {
    static const char key[] = "pci_bus_id";
    const berth_gpu *gpu = berth_gpu_of(factory->device);
    const char *id = berth_device_id(factory->device, BERTH_DEVICE_PCI);
    id = id ? id + strlen("pci:") : "";
    for (size_t i = 0; i < count && *id; i++) {
        const char *its = berth_ort->GetKeyValue(berth_ort->HardwareDevice_Metadata(known[i]), key);
        *hardware = known[i];
        if (its && strcasecmp(its, id) == 0)
            return NULL;
    }
    OrtStatus *status = NULL;
    if (!factory->made_hardware) {
        OrtKeyValuePairs *metadata = NULL;
        berth_ort->CreateKeyValuePairs(&metadata);
        if (*id)
            berth_ort->AddKeyValuePair(metadata, key, id);
        status = berth_ort_ep_api->CreateHardwareDevice(
            OrtHardwareDeviceType_GPU, gpu->vendor->pci_id, 0,
            gpu->vendor == &berth_cuda_vendor ? "NVIDIA" : "AMD", metadata,
            &factory->made_hardware);
        berth_ort->ReleaseKeyValuePairs(metadata);
    }
    *hardware = factory->made_hardware;
    return status;
}

berth_status berth_ort_gpu_prepare(berth_device *device) {
    berth_gpu *gpu = berth_gpu_of(device);
    BERTH_TRY(berth_device_start(device));
    return gpu ? berth_gpu_load_ahead(gpu, &berth_gpu_step_code) : BERTH_OK;
}

#include "ort/gpu.h"

#include "backends/gpu/vendor.h"
#include "ops/gpu/plan.h"

#include <berth/ort.h>

#include <stdlib.h>
#include <string.h>
#include <strings.h>

/* After an exception ONNX Runtime does not end a run, and the thread's next one makes up for it. */
static _Thread_local berth_gpu *untracked_on;

OrtStatus *berth_ort_gpu_memory_info(const berth_device *device, OrtMemoryInfo **info) {
    const berth_gpu *gpu = berth_gpu_of(device);
    return berth_ort->CreateMemoryInfo_V2(gpu->vendor == &berth_cuda_vendor ? "Cuda" : "Hip",
                                          OrtMemoryInfoDeviceType_GPU, gpu->vendor->pci_id,
                                          gpu->ordinal, OrtDeviceMemoryType_DEFAULT, 0,
                                          OrtDeviceAllocator, info);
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
OrtStatus *berth_ort_gpu_hardware(berth_ort_factory *factory, const OrtHardwareDevice *const *known,
                                  size_t count, const OrtHardwareDevice **hardware) {
    static const char key[] = "pci_bus_id";
    const berth_gpu *gpu = berth_gpu_of(factory->device);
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

void berth_ort_gpu_begin_queued_run(const berth_ort_factory *factory,
                                    const OrtRunOptions *options) {
    berth_gpu *gpu = berth_gpu_of(factory->device);
    if (!gpu || !(berth_ort_stream_is_lent(berth_ort_stream_of_options(options)) ||
                  berth_ort->GetRunConfigEntry(options, BERTH_ORT_RUN_BRIDGE)))
        return;
    gpu->untracked_waits++;
    if (untracked_on)
        untracked_on->untracked_waits--;
    untracked_on = gpu;
}

static void collect(void *gpu) {
    berth_gpu_flush_frees(*(berth_gpu **)gpu);
}

void berth_ort_gpu_end_queued_run(const berth_ort_factory *factory, const berth_ort_stream *given) {
    /* A lent stream's mark stands for whatever waits are ahead of it. A bridge's is issued only
     * when the caller's stream has come to it, and holds its later waits on the host. */
    static const berth_gpu_work on_lent = {berth_gpu_issue_nothing, NULL, true};
    static const berth_gpu_work on_bridge = {berth_gpu_issue_nothing, collect, false};
    berth_gpu *gpu = untracked_on;
    if (!gpu || &gpu->device != factory->device)
        return;
    if (given)
        (void)berth_gpu_submit(gpu, given->queue,
                               berth_ort_stream_is_lent(given) ? &on_lent : &on_bridge, &gpu,
                               sizeof(berth_gpu *));
    gpu->untracked_waits--;
    untracked_on = NULL;
}

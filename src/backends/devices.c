#include "backends/cpu/backend.h"
#include "backends/gpu/device.h"

berth_device *berth_device_at(size_t index) {
    /* No driver is opened for a caller who asks only for these. */
    enum { CPU_DEVICES = 2, GPU_VENDORS = 2 };
    _Static_assert(CPU_DEVICES + GPU_VENDORS * BERTH_GPU_MOST_DEVICES == BERTH_MOST_DEVICES,
                   "every device is counted");
    return index < CPU_DEVICES ? berth_cpu_device_at(index)
                               : berth_gpu_device_at(index - CPU_DEVICES);
}

berth_status berth_device_start(berth_device *device) {
    berth_gpu *gpu = berth_gpu_of(device);
    return gpu ? berth_gpu_start(gpu) : BERTH_OK;
}

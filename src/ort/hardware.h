/* How a device is shown to ONNX Runtime. */
#ifndef BERTH_ORT_HARDWARE_H
#define BERTH_ORT_HARDWARE_H

#include "ort/factory.h"

/* The provider that the device belongs to. */
const char *berth_ort_provider_name(const berth_device *device);
/* The identity of the device's memory. A GPU's is that which its vendor's provider gives it. */
OrtStatus *berth_ort_memory_info_create(const berth_device *device, OrtMemoryInfo **info);
/* The device's hardware among those that ONNX Runtime has found. One is made for a GPU that it has
 * missed. NULL if it lists no CPU for a device that needs one. */
OrtStatus *berth_ort_hardware_find(berth_ort_factory *factory,
                                   const OrtHardwareDevice *const *known, size_t count,
                                   const OrtHardwareDevice **hardware);

#endif

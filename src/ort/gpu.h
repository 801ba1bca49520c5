/* How a GPU is shown to ONNX Runtime. */
#ifndef BERTH_ORT_GPU_H
#define BERTH_ORT_GPU_H

#include "ort/stream.h"

/* The identity that ONNX Runtime's own provider for that vendor gives the GPU's memory. */
OrtStatus *berth_ort_gpu_memory_info(const berth_device *device, OrtMemoryInfo **info);
/* The GPU among those that ONNX Runtime has found, or else one that is made for it. */
OrtStatus *berth_ort_gpu_hardware(berth_ort_factory *factory, const OrtHardwareDevice *const *known,
                                  size_t count, const OrtHardwareDevice **hardware);
/* Loads all kernels, where that could later block behind a wait. Does nothing for a CPU device. */
berth_status berth_ort_gpu_prepare(berth_device *device);

/* Call these around a run that only queues, on its thread. A bridged or lent stream may hold a wait
 * of the caller's, so nothing is freed until the run's work is done. `given` may be NULL. */
void berth_ort_gpu_begin_queued_run(const berth_ort_factory *factory, const OrtRunOptions *options);
void berth_ort_gpu_end_queued_run(const berth_ort_factory *factory, const berth_ort_stream *given);

#endif

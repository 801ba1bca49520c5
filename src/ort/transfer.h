/* Copies between the host and a device that has streams. */
#ifndef BERTH_ORT_TRANSFER_H
#define BERTH_ORT_TRANSFER_H

#include "ort/stream.h"

/* A copy within the device is queued if there is a stream. Any other is done on return, because
 * nothing keeps a host tensor alive for us. */
OrtStatus *berth_ort_copy(berth_ort_factory *factory, const OrtValue *from, OrtValue *to,
                          berth_ort_stream *stream);

/* The same for two addresses on the factory's device, which may be `cpu`. */
berth_status berth_ort_copy_within(berth_ort_factory *factory, void *to, const void *from,
                                   size_t size, berth_ort_stream *stream);

OrtStatus *berth_ort_transfer_create(berth_ort_factory *factory, OrtDataTransferImpl **result);

/* MemcpyToHost and MemcpyFromHost. ONNX Runtime's own would copy without the run's stream. */
OrtStatus *berth_ort_add_memcpy_kernels(berth_ort_factory *factory, OrtKernelRegistry *registry);

#endif

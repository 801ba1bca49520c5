/* One factory for each device. Each kind of device has an EP name of its own, and ONNX Runtime
 * knows only the first factory of a kind, which passes calls on to the others. */
#ifndef BERTH_ORT_FACTORY_H
#define BERTH_ORT_FACTORY_H

#include "core/backend.h"
#include "ort/api25.h"

#include <pthread.h>

#define BERTH_ORT_VENDOR "Berth"
/* Not a PCI vendor: those have 16 bits. */
enum { BERTH_ORT_VENDOR_ID = 0x42525448 };

/* Factories last as long as the library, which is never unloaded: a tensor, a handle or a stream
 * may be released after the plugin was unregistered. */
typedef struct berth_ort_factory {
    OrtEpFactory base;
    berth_ort_factory_25 room; /* which ONNX Runtime reads whichever version we declare */
    const char *ep_name;
    berth_device *device;
    struct berth_ort_factory *next_of_kind;
    OrtHardwareDevice *made_hardware;
    OrtMemoryInfo *memory_info; /* of tensors on this device */
    OrtKernelRegistry *kernels;
    const OrtLogger *_Atomic logger; /* the environment's, while the plugin is registered */

    pthread_rwlock_t streams_lock; /* for both lists */
    struct berth_ort_allocator *allocators;
    struct berth_ort_stream *streams;
    uint64_t last_stream_id;
    atomic_size_t streamless_runs; /* in progress, and given no stream of this device */
} berth_ort_factory;

/* Fills in everything but the name, the device and the next of its kind. */
OrtStatus *berth_ort_factory_init(berth_ort_factory *factory);

/* The factory whose tensors lie on that device, or NULL. */
berth_ort_factory *berth_ort_factory_of(const OrtMemoryDevice *device);

#endif

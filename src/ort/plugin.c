/* The entry points that ONNX Runtime looks up in the library. */
#include "ort/hardware.h"

#include <berth/ort.h>

#include <pthread.h>
#include <string.h>

BERTH_API OrtStatus *CreateEpFactories(const char *registered_name, const OrtApiBase *api_base,
                                       const OrtLogger *logger, OrtEpFactory **results,
                                       size_t capacity, size_t *count);
BERTH_API OrtStatus *ReleaseEpFactory(OrtEpFactory *factory);

/* In the order of the devices, in which those of a kind are together. */
static berth_ort_factory factories[BERTH_MOST_DEVICES];
static size_t factory_count;
static pthread_mutex_t factories_lock = PTHREAD_MUTEX_INITIALIZER;

static bool is_first_of_kind(size_t index) {
    return index == 0 || strcmp(factories[index].ep_name, factories[index - 1].ep_name) != 0;
}

static OrtStatus *prepare(const OrtApiBase *api_base) {
    BERTH_ORT_TRY(berth_ort_bind(api_base));
    for (berth_device *device; (device = berth_device_at(factory_count)); factory_count++) {
        berth_ort_factory *factory = &factories[factory_count];
        factory->ep_name = berth_ort_provider_name(device);
        factory->device = device;
        factory->streams_lock = (pthread_rwlock_t)PTHREAD_RWLOCK_INITIALIZER;
        BERTH_ORT_TRY(berth_ort_factory_init(factory));
        if (!is_first_of_kind(factory_count))
            factory[-1].next_of_kind = factory;
    }
    return NULL;
}

OrtStatus *CreateEpFactories(const char *registered_name, const OrtApiBase *api_base,
                             const OrtLogger *logger, OrtEpFactory **results, size_t capacity,
                             size_t *count) {
    (void)registered_name;
    pthread_mutex_lock(&factories_lock);
    OrtStatus *status = prepare(api_base);
    pthread_mutex_unlock(&factories_lock);
    *count = 0;
    for (size_t i = 0; !status && i < factory_count; i++) {
        factories[i].logger = logger;
        if (is_first_of_kind(i) && *count < capacity)
            results[(*count)++] = &factories[i].base;
    }
    return status;
}

OrtStatus *ReleaseEpFactory(OrtEpFactory *factory) {
    ((berth_ort_factory *)factory)->logger = NULL;
    return NULL;
}

berth_ort_factory *berth_ort_factory_of(const OrtMemoryDevice *device) {
    const OrtEpApi *api = berth_ort_ep_api;
    /* The host's memory comes with several alignments, which compare unequal. */
    if (api->MemoryDevice_GetDeviceType(device) == OrtMemoryInfoDeviceType_CPU)
        return &factories[0];
    for (size_t i = 1; i < factory_count; i++)
        if (api->MemoryDevice_AreEqual(device,
                                       api->MemoryInfo_GetMemoryDevice(factories[i].memory_info)))
            return &factories[i];
    return NULL;
}

uint64_t berth_ep_copied_bytes(void) {
    return berth_copied_bytes();
}

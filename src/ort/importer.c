#include "ort/importer.h"

#include "ort/run_failure.h"
#include "ort/stream.h"
#include "ort/view.h"
#include "os/file.h"

#include <berth/ort.h>

#include <stdlib.h>

/* A larger number is not a version, but a field that was never set. */
enum { MAX_DESCRIPTOR_VERSION = 999 };

typedef struct importer {
    OrtExternalResourceImporterImpl base;
    berth_ort_factory *factory;
    const OrtEpDevice *ep_device;
} importer;

typedef struct memory_handle {
    OrtExternalMemoryHandle base;
    berth_memory *memory;
} memory_handle;

typedef struct semaphore_handle {
    OrtExternalSemaphoreHandle base;
    berth_semaphore *semaphore;
} semaphore_handle;

/* Later versions only add fields, and we read none of those. */
static berth_status check_version(uint32_t version) {
    if (version < BERTH_ORT_API_VERSION || version > MAX_DESCRIPTOR_VERSION)
        return BERTH_FAIL(BERTH_INVALID_ARGUMENT,
                          "version is %u; set it to ORT_API_VERSION, which is %d or later", version,
                          BERTH_ORT_API_VERSION);
    return BERTH_OK;
}

/* 0 for a type that we do not know. */
static berth_memory_type memory_type(OrtExternalMemoryHandleType type) {
    switch ((int)type) {
    case ORT_EXTERNAL_MEMORY_HANDLE_TYPE_D3D12_RESOURCE:
        return BERTH_MEMORY_D3D12_RESOURCE;
    case ORT_EXTERNAL_MEMORY_HANDLE_TYPE_D3D12_HEAP:
        return BERTH_MEMORY_D3D12_HEAP;
    case BERTH_ORT_MEMORY_OPAQUE_WIN32:
    case BERTH_ORT_MEMORY_DEDICATED_WIN32:
        return BERTH_MEMORY_OPAQUE_WIN32;
    case BERTH_ORT_MEMORY_OPAQUE_FD:
    case BERTH_ORT_MEMORY_DEDICATED_FD:
        return BERTH_MEMORY_OPAQUE_FD;
    case BERTH_ORT_MEMORY_HOST_ALLOCATION:
        return BERTH_MEMORY_HOST_POINTER;
    case BERTH_ORT_MEMORY_RAW_FD:
    case BERTH_ORT_MEMORY_INPUT_FD:
        return BERTH_MEMORY_RAW_FD;
    case BERTH_ORT_MEMORY_DMA_BUF:
        return BERTH_MEMORY_DMA_BUF;
    default:
        return 0;
    }
}

static bool ORT_API_CALL can_import_memory(const OrtExternalResourceImporterImpl *base,
                                           OrtExternalMemoryHandleType type) {
    return berth_device_imports_memory(((const importer *)base)->factory->device,
                                       memory_type(type));
}

static berth_status open_memory(const importer *self, const OrtExternalMemoryDescriptor *desc,
                                berth_memory **memory) {
    BERTH_TRY(check_version(desc->version));
    if (!can_import_memory(&self->base, desc->handle_type))
        return BERTH_FAIL(BERTH_UNSUPPORTED, "%s does not import handle_type %d",
                          self->factory->ep_name, (int)desc->handle_type);
    if (desc->offset_bytes >= desc->size_bytes)
        return BERTH_FAIL(BERTH_INVALID_ARGUMENT,
                          "offset_bytes %zu is not below size_bytes %zu, the whole allocation",
                          desc->offset_bytes, desc->size_bytes);
    berth_memory_desc ours = {
        .struct_size = sizeof ours,
        .type = memory_type(desc->handle_type),
        .flags = (int)desc->handle_type == BERTH_ORT_MEMORY_INPUT_FD ? BERTH_MEMORY_READ_ONLY
                 : (int)desc->handle_type == BERTH_ORT_MEMORY_DEDICATED_NATIVE
                     ? BERTH_MEMORY_DEDICATED
                     : 0,
        .handle = (berth_handle)desc->native_handle,
        .pointer =
            (int)desc->handle_type == BERTH_ORT_MEMORY_HOST_ALLOCATION ? desc->native_handle : NULL,
        .size = desc->size_bytes,
    };
    if (ours.type == BERTH_MEMORY_HOST_POINTER && (uintptr_t)ours.pointer % berth_os_page_size())
        return BERTH_FAIL(BERTH_INVALID_ARGUMENT,
                          "native_handle %p is not aligned to a page of %zu bytes", ours.pointer,
                          berth_os_page_size());
    berth_device *device = self->factory->device;
    bool copy_on_write = ours.flags == BERTH_MEMORY_READ_ONLY && !device->has_streams;
    return BERTH_IN_CONTEXT(berth_memory_import_as(device, &ours, copy_on_write, memory),
                            "native_handle and size_bytes");
}

static void ORT_API_CALL release_memory_handle(OrtExternalMemoryHandle *base) {
    berth_memory_release(((memory_handle *)base)->memory);
    free(base);
}

static OrtStatus *ORT_API_CALL import_memory(OrtExternalResourceImporterImpl *base,
                                             const OrtExternalMemoryDescriptor *desc,
                                             OrtExternalMemoryHandle **result) {
    const importer *self = (importer *)base;
    *result = NULL;
    berth_memory *memory = NULL;
    BERTH_ORT_TRY(berth_ort_status(open_memory(self, desc, &memory)));
    memory_handle *handle = malloc(sizeof *handle);
    if (!handle) {
        berth_memory_release(memory);
        return berth_ort_error(BERTH_NO_MEMORY());
    }
    *handle = (memory_handle){
        {BERTH_ORT_API_VERSION, self->ep_device, *desc, release_memory_handle},
        memory,
    };
    *result = &handle->base;
    return NULL;
}

static void ORT_API_CALL release_memory(OrtExternalResourceImporterImpl *base,
                                        OrtExternalMemoryHandle *handle) {
    (void)base;
    if (handle)
        handle->Release(handle);
}

static OrtStatus *ORT_API_CALL create_tensor(OrtExternalResourceImporterImpl *base,
                                             const OrtExternalMemoryHandle *handle,
                                             const OrtExternalTensorDescriptor *desc,
                                             OrtValue **tensor) {
    const berth_ort_factory *factory = ((importer *)base)->factory;
    *tensor = NULL;
    BERTH_ORT_TRY(berth_ort_status(check_version(desc->version)));
    berth_memory *memory =
        handle->Release == release_memory_handle ? ((const memory_handle *)handle)->memory : NULL;
    if (!memory || memory->device != factory->device)
        return BERTH_ORT_FAIL(BERTH_INVALID_ARGUMENT, "mem_handle was not imported by %s",
                              factory->ep_name);
    size_t skipped = handle->descriptor.offset_bytes;
    return berth_ort_view_create(
        (berth_ort_span){memory, memory->address + skipped, memory->size - skipped},
        desc->offset_bytes, (berth_ort_shape){desc->element_type, desc->shape, desc->rank},
        factory->memory_info, tensor);
}

/* 0 for a type that we do not know. */
static berth_semaphore_type semaphore_type(OrtExternalSemaphoreType type) {
    switch ((int)type) {
    case ORT_EXTERNAL_SEMAPHORE_D3D12_FENCE:
        return BERTH_SEMAPHORE_D3D12_FENCE;
    case BERTH_ORT_SEMAPHORE_TIMELINE_WIN32:
        return BERTH_SEMAPHORE_TIMELINE_WIN32;
    case BERTH_ORT_SEMAPHORE_BINARY_WIN32:
        return BERTH_SEMAPHORE_BINARY_WIN32;
    case BERTH_ORT_SEMAPHORE_TIMELINE_FD:
        return BERTH_SEMAPHORE_TIMELINE_FD;
    case BERTH_ORT_SEMAPHORE_BINARY_FD:
        return BERTH_SEMAPHORE_BINARY_FD;
    case BERTH_ORT_SEMAPHORE_KEYED_MUTEX_FD:
        return BERTH_SEMAPHORE_KEYED_MUTEX_FD;
    case BERTH_ORT_SEMAPHORE_SYNC_FILE:
        return BERTH_SEMAPHORE_SYNC_FILE;
    default:
        return 0;
    }
}

/* All that ONNX Runtime can do with a semaphore needs a stream. */
static bool ORT_API_CALL can_import_semaphore(const OrtExternalResourceImporterImpl *base,
                                              OrtExternalSemaphoreType type) {
    const berth_device *device = ((const importer *)base)->factory->device;
    return device->has_streams && berth_device_imports_semaphore(device, semaphore_type(type));
}

static berth_status open_semaphore(const importer *self, const OrtExternalSemaphoreDescriptor *desc,
                                   berth_semaphore **semaphore) {
    BERTH_TRY(check_version(desc->version));
    if (!self->factory->device->has_streams)
        return BERTH_FAIL(BERTH_UNSUPPORTED,
                          "%s has no streams: wait and signal through libberth, or use %s",
                          self->factory->ep_name, BERTH_EP_CPU_STREAM);
    if (!can_import_semaphore(&self->base, desc->type))
        return BERTH_FAIL(BERTH_UNSUPPORTED, "%s does not import semaphores of type %d",
                          self->factory->ep_name, (int)desc->type);
    berth_semaphore_desc ours = {
        .struct_size = sizeof ours,
        .type = semaphore_type(desc->type),
        .handle = (berth_handle)desc->native_handle,
    };
    return BERTH_IN_CONTEXT(berth_semaphore_import(self->factory->device, &ours, semaphore),
                            "native_handle");
}

static void ORT_API_CALL release_semaphore_handle(OrtExternalSemaphoreHandle *base) {
    berth_semaphore_release(((semaphore_handle *)base)->semaphore);
    free(base);
}

static OrtStatus *ORT_API_CALL import_semaphore(OrtExternalResourceImporterImpl *base,
                                                const OrtExternalSemaphoreDescriptor *desc,
                                                OrtExternalSemaphoreHandle **result) {
    const importer *self = (importer *)base;
    *result = NULL;
    berth_semaphore *semaphore = NULL;
    BERTH_ORT_TRY(berth_ort_status(open_semaphore(self, desc, &semaphore)));
    semaphore_handle *handle = malloc(sizeof *handle);
    if (!handle) {
        berth_semaphore_release(semaphore);
        return berth_ort_error(BERTH_NO_MEMORY());
    }
    *handle = (semaphore_handle){
        {BERTH_ORT_API_VERSION, self->ep_device, *desc, release_semaphore_handle},
        semaphore,
    };
    *result = &handle->base;
    return NULL;
}

static void ORT_API_CALL release_semaphore(OrtExternalResourceImporterImpl *base,
                                           OrtExternalSemaphoreHandle *handle) {
    (void)base;
    if (handle)
        handle->Release(handle);
}

static berth_status queue_point(const importer *self, const OrtExternalSemaphoreHandle *handle,
                                const OrtSyncStream *api_stream, uint64_t value, bool signal) {
    if (handle->Release != release_semaphore_handle)
        return BERTH_FAIL(BERTH_INVALID_ARGUMENT, "semaphore_handle was not imported by %s",
                          self->factory->ep_name);
    berth_semaphore_point point = {((const semaphore_handle *)handle)->semaphore, value};
    berth_ort_stream *stream = NULL;
    BERTH_TRY(berth_ort_stream_from_api(self->factory, api_stream, &stream));
    return signal ? berth_ort_signal_or_fail(stream, point) : berth_ort_usage_wait(stream, point);
}

static OrtStatus *ORT_API_CALL wait_semaphore(OrtExternalResourceImporterImpl *base,
                                              OrtExternalSemaphoreHandle *handle,
                                              OrtSyncStream *stream, uint64_t value) {
    return berth_ort_status(queue_point((importer *)base, handle, stream, value, false));
}

static OrtStatus *ORT_API_CALL signal_semaphore(OrtExternalResourceImporterImpl *base,
                                                OrtExternalSemaphoreHandle *handle,
                                                OrtSyncStream *stream, uint64_t value) {
    return berth_ort_status(queue_point((importer *)base, handle, stream, value, true));
}

static void ORT_API_CALL release_importer(OrtExternalResourceImporterImpl *base) {
    free(base);
}

OrtStatus *berth_ort_importer_create(berth_ort_factory *factory, const OrtEpDevice *ep_device,
                                     OrtExternalResourceImporterImpl **result) {
    importer *self = malloc(sizeof *self);
    if (!self)
        return berth_ort_error(BERTH_NO_MEMORY());
    *self = (importer){.factory = factory, .ep_device = ep_device};
    self->base = (OrtExternalResourceImporterImpl){
        .ort_version_supported = BERTH_ORT_API_VERSION,
        .CanImportMemory = can_import_memory,
        .ImportMemory = import_memory,
        .ReleaseMemory = release_memory,
        .CreateTensorFromMemory = create_tensor,
        .CanImportSemaphore = can_import_semaphore,
        .ImportSemaphore = import_semaphore,
        .ReleaseSemaphore = release_semaphore,
        .WaitSemaphore = wait_semaphore,
        .SignalSemaphore = signal_semaphore,
        .Release = release_importer,
    };
    *result = &self->base;
    return NULL;
}

#include "ort/transfer.h"

#include "ort/report.h"
#include "ort/run_failure.h"

#include <stdlib.h>

typedef struct transfer {
    OrtDataTransferImpl base;
    berth_ort_factory *factory;
    const berth_ort_ep *session; /* or NULL for the environment's, which serves CopyTensors */
} transfer;

static bool is_ours(const berth_ort_factory *factory, const OrtMemoryDevice *device) {
    return factory->device->has_streams && berth_ort_factory_of(device) == factory;
}

static bool is_host(const OrtMemoryDevice *device) {
    return berth_ort_ep_api->MemoryDevice_GetDeviceType(device) == OrtMemoryInfoDeviceType_CPU ||
           berth_ort_ep_api->MemoryDevice_GetMemoryType(device) ==
               OrtDeviceMemoryType_HOST_ACCESSIBLE;
}

static berth_status copy_in_order(berth_ort_factory *factory, const berth_copy *copy,
                                  bool from_device, bool to_device, berth_ort_stream *stream) {
    berth_ort_report_copy(factory->logger, copy->size, from_device ? factory->device->name : NULL,
                          to_device ? factory->device->name : NULL);
    bool queued = stream && from_device && to_device;
    berth_memory_use uses[] = {
        berth_memory_use_of(copy->from_memory, copy->from, copy->size, false),
        berth_memory_use_of(copy->to_memory, copy->to, copy->size, true)};
    /* Memory that was imported for `cpu` is the host's to ONNX Runtime, but a wait guards it too.
     */
    bool guarded = copy->from_memory && copy->from_memory->shared &&
                   (stream || berth_ort_stream_of_run(factory));
    if (from_device || guarded)
        BERTH_TRY(berth_ort_order_copy(factory, stream, uses[0], queued));
    if (to_device)
        BERTH_TRY(berth_ort_order_copy(factory, stream, uses[1], queued));
    if (!queued)
        return berth_device_copy(factory->device, copy, NULL);
    bool joins = false;
    BERTH_TRY(berth_ort_order_before(stream, uses, BERTH_COUNT_OF(uses), &joins));
    BERTH_TRY(berth_device_copy(factory->device, copy, stream->queue));
    return berth_ort_order_after(stream, uses, BERTH_COUNT_OF(uses), joins);
}

static berth_status find_and_copy(berth_ort_factory *factory, berth_copy copy, bool from_device,
                                  bool to_device, berth_ort_stream *stream) {
    copy.from_memory = berth_memory_find(copy.from);
    copy.to_memory = berth_memory_find(copy.to);
    berth_status status = copy_in_order(factory, &copy, from_device, to_device, stream);
    berth_memory_release(copy.from_memory);
    berth_memory_release(copy.to_memory);
    return status;
}

berth_status berth_ort_copy_within(berth_ort_factory *factory, void *to, const void *from,
                                   size_t size, berth_ort_stream *stream) {
    bool on_device = factory->device->has_streams;
    return find_and_copy(factory, (berth_copy){to, from, .size = size}, on_device, on_device,
                         stream);
}

static OrtStatus *measure_copy(const OrtValue *from, const OrtValue *to, size_t *size) {
    size_t room = 0;
    /* This also refuses strings, which are objects and not bytes. */
    BERTH_ORT_TRY(berth_ort->GetTensorSizeInBytes(from, size));
    BERTH_ORT_TRY(berth_ort->GetTensorSizeInBytes(to, &room));
    if (*size != room)
        return BERTH_ORT_FAIL(BERTH_INVALID_ARGUMENT,
                              "cannot copy a tensor of %zu bytes to one of %zu", *size, room);
    return NULL;
}

OrtStatus *berth_ort_copy(berth_ort_factory *factory, const OrtValue *from, OrtValue *to,
                          berth_ort_stream *stream) {
    berth_copy copy = {0};
    BERTH_ORT_TRY(measure_copy(from, to, &copy.size));
    if (copy.size == 0)
        return NULL;
    BERTH_ORT_TRY(berth_ort->GetTensorData(from, &copy.from));
    BERTH_ORT_TRY(berth_ort->GetTensorMutableData(to, &copy.to));
    /* ONNX Runtime makes a tensor of whatever an allocator returns. */
    if (!copy.from || !copy.to)
        return BERTH_ORT_FAIL(BERTH_OUT_OF_MEMORY, "there was no memory for a tensor of %zu bytes",
                              copy.size);
    return berth_ort_status(find_and_copy(
        factory, copy, is_ours(factory, berth_ort_ep_api->Value_GetMemoryDevice(from)),
        is_ours(factory, berth_ort_ep_api->Value_GetMemoryDevice(to)), stream));
}

/* The factory of this kind that can make the copy, or NULL. */
static berth_ort_factory *copier(const OrtDataTransferImpl *base, const OrtMemoryDevice *from,
                                 const OrtMemoryDevice *to) {
    berth_ort_factory *factory = ((const transfer *)base)->factory;
    while (factory && !(is_ours(factory, from) ? is_ours(factory, to) || is_host(to)
                                               : is_ours(factory, to) && is_host(from)))
        factory = factory->next_of_kind;
    return factory;
}

static bool ORT_API_CALL can_copy(const OrtDataTransferImpl *base, const OrtMemoryDevice *from,
                                  const OrtMemoryDevice *to) {
    return copier(base, from, to) != NULL;
}

/* Once a session has its kernels, only BindInput copies for it outside a run. ORT 1.24 gives that
 * copy no stream, like those that ORT_PARALLEL makes for a subgraph on threads of its own. */
static bool is_binding(const berth_ort_ep *session, const berth_ort_stream *stream) {
    return session && session->region_count > 0 && !berth_ort_this_thread()->run &&
           (stream || session->runs == 0);
}

/* BindInput copies there and then, so every later run would read the same old frame. */
static OrtStatus *refuse_import(const OrtValue *tensor, const berth_ort_factory *factory) {
    const void *data = NULL;
    BERTH_ORT_TRY(berth_ort->GetTensorData(tensor, &data));
    berth_memory *memory = berth_memory_find(data);
    bool imported = memory && memory->shared;
    berth_memory_release(memory);
    if (!imported)
        return NULL;
    return BERTH_ORT_FAIL(BERTH_INVALID_ARGUMENT,
                          "BindInput would copy this imported tensor only once, and later frames "
                          "would be missed: a node that %s declines reads it, or it was imported "
                          "for another device. Pass it to Run or berth_ep_run_into instead",
                          factory->ep_name);
}

static OrtStatus *copy_for_caller(berth_ort_factory *factory, const OrtValue *from, OrtValue *to,
                                  berth_ort_stream *stream) {
    berth_ort_run *call = NULL;
    BERTH_ORT_TRY(berth_ort_status(berth_ort_run_begin_call(NULL, &call)));
    OrtStatus *status = berth_ort_copy(factory, from, to, stream);
    berth_ort_run_end_call(call);
    return status;
}

static OrtStatus *ORT_API_CALL copy_tensors(OrtDataTransferImpl *base, const OrtValue **from,
                                            OrtValue **to, OrtSyncStream **streams, size_t count) {
    const berth_ort_ep *session = ((const transfer *)base)->session;
    for (size_t i = 0; i < count; i++) {
        berth_ort_factory *factory = copier(base, berth_ort_ep_api->Value_GetMemoryDevice(from[i]),
                                            berth_ort_ep_api->Value_GetMemoryDevice(to[i]));
        if (!factory)
            return BERTH_ORT_FAIL(BERTH_UNSUPPORTED, "tensor %zu is not on this kind of device", i);
        berth_ort_stream *stream = NULL;
        if (streams && streams[i])
            BERTH_ORT_TRY(
                berth_ort_status(berth_ort_stream_from_api(factory, streams[i], &stream)));
        if (session && stream)
            stream = berth_ort_stream_in_effect(stream);
        if (is_binding(session, stream))
            BERTH_ORT_TRY(refuse_import(from[i], factory));
        OrtStatus *status = session ? berth_ort_copy(factory, from[i], to[i], stream)
                                    : copy_for_caller(factory, from[i], to[i], stream);
        if (status)
            return berth_ort_failure_note(stream ? stream : berth_ort_stream_of_run(factory),
                                          status);
    }
    return NULL;
}

static void ORT_API_CALL release_transfer(OrtDataTransferImpl *base) {
    free(base);
}

OrtStatus *berth_ort_transfer_create(berth_ort_factory *factory, OrtDataTransferImpl **result) {
    transfer *self = malloc(sizeof *self);
    if (!self)
        return berth_ort_error(BERTH_NO_MEMORY());
    /* ONNX Runtime asks for a session's data transfer straight after its provider, but does not say
     * whose it is. */
    berth_ort_thread *thread = berth_ort_this_thread();
    *self = (transfer){
        {BERTH_ORT_API_VERSION, release_transfer, can_copy, copy_tensors}, factory, thread->new_ep};
    thread->new_ep = NULL;
    *result = &self->base;
    return NULL;
}

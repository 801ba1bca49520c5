/* A kernel is a region of one node. It starts with its weight as an ordinary input, and is built
 * again around the packed weight if ONNX Runtime asks it to pre-pack. */
#include "ort/kernel.h"

#include "core/stream.h"
#include "graph/operator.h"
#include "ort/read_kernel.h"
#include "ort/region.h"
#include "ort/view.h"
#include "os/file.h"

#include <stdlib.h>

typedef struct kernel {
    OrtKernelImpl base;
    berth_ort_ep *ep;
    const OrtKernelInfo *info; /* ONNX Runtime keeps it beside the kernel */
    OrtNodeComputeInfo *region;
    /* For a weight in ONNX Runtime's cache. */
    const void **shared_address;
    size_t shared_bytes;
} kernel;

/* `constants` is NULL to leave the weight an input. */
static OrtStatus *build(kernel *self, const berth_ort_kernel_constants *constants,
                        const berth_program_options *options) {
    berth_graph *graph = calloc(1, sizeof *graph);
    if (!graph)
        return berth_ort_error(BERTH_NO_MEMORY());
    OrtStatus *status = berth_ort_read_kernel(self->info, constants, graph);
    if (status) {
        berth_graph_free(graph);
        return status;
    }
    const char *output = graph->outputs[0]->name;
    berth_program *program = NULL;
    OrtNodeComputeInfo *region = NULL;
    BERTH_ORT_TRY(berth_ort_status(berth_program_create(graph, options, &program)));
    BERTH_ORT_TRY(berth_ort_region_of_kernel(
        self->ep, program, constants ? BERTH_ORT_WEIGHT_INPUT : SIZE_MAX, output, &region));
    berth_ort_region_release(self->region);
    self->region = region;
    return NULL;
}

/* A buffer for ONNX Runtime's cache of pre-packed weights. */
typedef struct shared_buffer {
    kernel *owner;
    OrtAllocator *allocator;
    void *buffer;
} shared_buffer;

static berth_status pack_into_shared_buffer(void *keeper, const berth_weight *weight) {
    shared_buffer *shared = keeper;
    if (shared->buffer)
        return BERTH_FAIL(BERTH_UNSUPPORTED, "a kernel's weight must pack into one buffer");
    berth_ort->ReleaseStatus(
        berth_ort->AllocatorAlloc(shared->allocator, weight->packed_bytes, &shared->buffer));
    if (!shared->buffer)
        return BERTH_NO_MEMORY();
    *weight->packed = shared->buffer;
    shared->owner->shared_address = weight->packed;
    shared->owner->shared_bytes = weight->packed_bytes;
    return berth_weight_pack(weight, shared->buffer);
}

static OrtStatus *pack_into_cache(kernel *self, const berth_ort_kernel_constants *constants,
                                  OrtAllocator *allocator, OrtSharedPrePackedWeightCache *cache) {
    shared_buffer shared = {self, allocator, NULL};
    berth_program_options options = self->ep->options.program;
    options.weights.keep = pack_into_shared_buffer;
    options.weights.keeper = &shared;
    OrtStatus *status = build(self, constants, &options);
    if (!status)
        status = berth_ort_ep_api->SharedPrePackedWeightCache_StoreWeightData(
            cache, &shared.buffer, &self->shared_bytes, 1);
    if (status && shared.buffer)
        allocator->Free(allocator, shared.buffer);
    return status;
}

/* A constant where the host can read it. */
typedef struct host_view {
    berth_ort_shape shape;
    void *copy; /* if it came from a device */
    size_t bytes;
} host_view;

static OrtStatus *view_on_host(const kernel *self, const OrtValue *tensor, host_view *view,
                               berth_operand *operand) {
    berth_device *device = self->ep->factory->device;
    BERTH_ORT_TRY(berth_ort_shape_of(tensor, &view->shape));
    BERTH_ORT_TRY(berth_ort->GetTensorSizeInBytes(tensor, &view->bytes));
    *operand = (berth_operand){view->shape.rank, view->shape.dims, NULL};
    BERTH_ORT_TRY(berth_ort->GetTensorData(tensor, &operand->data));
    if (!device->has_streams || view->bytes == 0)
        return NULL;
    BERTH_ORT_TRY(berth_ort_status(berth_os_pages_allocate(view->bytes, &view->copy)));
    berth_copy download = {view->copy, operand->data, view->bytes, NULL,
                           berth_memory_find(operand->data)};
    operand->data = view->copy;
    berth_status copied = berth_device_copy(device, &download, NULL);
    berth_memory_release(download.from_memory);
    return berth_ort_status(copied);
}

static OrtStatus *view_bias(const kernel *self, host_view *view, berth_operand *operand) {
    const OrtValue *bias = NULL;
    size_t inputs = 0;
    int constant = 0;
    BERTH_ORT_TRY(berth_ort->KernelInfo_GetInputCount(self->info, &inputs));
    if (inputs > BERTH_ORT_BIAS_INPUT)
        BERTH_ORT_TRY(berth_ort->KernelInfoGetConstantInput_tensor(self->info, BERTH_ORT_BIAS_INPUT,
                                                                   &constant, &bias));
    return constant ? view_on_host(self, bias, view, operand) : NULL;
}

static OrtStatus *pack(kernel *self, const OrtValue *tensor, OrtAllocator *allocator,
                       OrtSharedPrePackedWeightCache *cache) {
    const berth_program_options *options = &self->ep->options.program;
    const bool into_cache = cache && !self->ep->factory->device->has_streams &&
                            options->weights.sharing == BERTH_SHARING_SESSION &&
                            !*options->weights.cache_dir;
    host_view weight = {0};
    host_view bias = {0};
    berth_ort_kernel_constants constants = {0};
    OrtStatus *status = view_on_host(self, tensor, &weight, &constants.weight);
    if (!status && options->precision == BERTH_PRECISION_FAST)
        status = view_bias(self, &bias, &constants.bias);
    if (!status)
        status = into_cache ? pack_into_cache(self, &constants, allocator, cache)
                            : build(self, &constants, options);
    berth_os_pages_unmap(weight.copy, weight.bytes);
    berth_os_pages_unmap(bias.copy, bias.bytes);
    return status;
}

static OrtStatus *ORT_API_CALL pre_pack_weight(OrtKernelImpl *base, const OrtValue *tensor,
                                               int input, OrtAllocator *allocator,
                                               OrtSharedPrePackedWeightCache *cache,
                                               bool *is_packed) {
    kernel *self = (kernel *)base;
    *is_packed = false;
    if (input != BERTH_ORT_WEIGHT_INPUT)
        return NULL;
    size_t bytes = 0;
    BERTH_ORT_TRY(berth_ort->GetTensorSizeInBytes(tensor, &bytes));
    if (bytes > 0)
        BERTH_ORT_TRY(pack(self, tensor, allocator, cache));
    *is_packed = bytes > 0;
    /* Each original is freed once it is packed, but the C library keeps its pages. */
    if (atomic_fetch_sub(&self->ep->weights_to_pre_pack, 1) == 1)
        berth_os_heap_trim();
    return NULL;
}

static OrtStatus *ORT_API_CALL set_shared_weight(OrtKernelImpl *base, const void *const *buffers,
                                                 const size_t *sizes, size_t count, int input) {
    kernel *self = (kernel *)base;
    if (input != BERTH_ORT_WEIGHT_INPUT || !self->shared_address || count != 1 ||
        sizes[0] != self->shared_bytes)
        return BERTH_ORT_FAIL(BERTH_INVALID_ARGUMENT,
                              "the shared weight for input %d is not the one that was packed",
                              input);
    *self->shared_address = buffers[0];
    berth_ort_log(self->ep->logger, ORT_LOGGING_LEVEL_INFO,
                  "weights: %zu bytes at %p in ONNX Runtime's cache", sizes[0], buffers[0]);
    return NULL;
}

static OrtStatus *ORT_API_CALL compute(OrtKernelImpl *base, OrtKernelContext *context) {
    OrtNodeComputeInfo *region = ((kernel *)base)->region;
    return region->Compute(region, NULL, context);
}

static void ORT_API_CALL release(OrtKernelImpl *base) {
    berth_ort_region_release(((kernel *)base)->region);
    free(base);
}

static OrtStatus *ORT_API_CALL create(void *factory, const OrtKernelInfo *info,
                                      OrtKernelImpl **result) {
    (void)factory;
    const OrtEp *ep = NULL;
    const OrtValue *weight = NULL;
    int constant = 0;
    BERTH_ORT_TRY(berth_ort_ep_api->KernelInfo_GetEp(info, &ep));
    BERTH_ORT_TRY(berth_ort->KernelInfoGetConstantInput_tensor(info, BERTH_ORT_WEIGHT_INPUT,
                                                               &constant, &weight));
    kernel *self = malloc(sizeof *self);
    if (!self)
        return berth_ort_error(BERTH_NO_MEMORY());
    *self = (kernel){
        .base = {BERTH_ORT_API_VERSION, .Compute = compute, .Release = release,
                 .PrePackWeight = pre_pack_weight, .SetSharedPrePackedWeight = set_shared_weight},
        .ep = (berth_ort_ep *)ep,
        .info = info,
    };
    OrtStatus *status = build(self, NULL, &self->ep->options.program);
    if (status) {
        release(&self->base);
        return status;
    }
    self->ep->region_count++;
    self->ep->weights_to_pre_pack += constant != 0;
    *result = &self->base;
    return NULL;
}

static OrtStatus *define(OrtKernelDefBuilder *builder, const char *ep_name, const char *type,
                         berth_ort_host_side host_side, OrtKernelDef **definition) {
    const OrtEpApi *api = berth_ort_ep_api;
    BERTH_ORT_TRY(api->KernelDefBuilder_SetOperatorType(builder, type));
    BERTH_ORT_TRY(api->KernelDefBuilder_SetDomain(builder, ""));
    BERTH_ORT_TRY(api->KernelDefBuilder_SetSinceVersion(builder, 1, BERTH_NEWEST_OPSET));
    BERTH_ORT_TRY(api->KernelDefBuilder_SetExecutionProvider(builder, ep_name));
    if (host_side == BERTH_ORT_HOST_INPUT)
        BERTH_ORT_TRY(api->KernelDefBuilder_SetInputMemType(builder, 0, OrtMemTypeCPUInput));
    if (host_side == BERTH_ORT_HOST_OUTPUT)
        BERTH_ORT_TRY(api->KernelDefBuilder_SetOutputMemType(builder, 0, OrtMemTypeCPUOutput));
    return api->KernelDefBuilder_Build(builder, definition);
}

OrtStatus *berth_ort_add_kernel(const berth_ort_factory *factory, OrtKernelRegistry *registry,
                                const char *type, berth_ort_host_side host_side,
                                OrtKernelCreateFunc create_kernel) {
    OrtKernelDefBuilder *builder = NULL;
    OrtKernelDef *definition = NULL;
    BERTH_ORT_TRY(berth_ort_ep_api->CreateKernelDefBuilder(&builder));
    OrtStatus *status = define(builder, factory->ep_name, type, host_side, &definition);
    if (!status)
        status = berth_ort_ep_api->KernelRegistry_AddKernel(registry, definition, create_kernel,
                                                            (void *)factory);
    berth_ort_ep_api->ReleaseKernelDef(definition);
    berth_ort_ep_api->ReleaseKernelDefBuilder(builder);
    return status;
}

OrtStatus *berth_ort_add_node_kernels(const berth_ort_factory *factory,
                                      OrtKernelRegistry *registry) {
    static const char *const types[] = {"Conv", "MatMul", "Gemm"};
    for (size_t i = 0; i < BERTH_COUNT_OF(types); i++)
        BERTH_ORT_TRY(
            berth_ort_add_kernel(factory, registry, types[i], BERTH_ORT_HOST_NEITHER, create));
    return NULL;
}

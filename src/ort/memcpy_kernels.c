#include "ort/kernel.h"
#include "ort/transfer.h"
#include "ort/view.h"

#include <stdlib.h>

typedef struct memcpy_kernel {
    OrtKernelImpl base;
    berth_ort_factory *factory;
} memcpy_kernel;

static OrtStatus *copy_input(berth_ort_stream *stream, OrtKernelContext *context) {
    const OrtValue *from = NULL;
    OrtValue *to = NULL;
    berth_ort_shape shape;
    BERTH_ORT_TRY(berth_ort->KernelContext_GetInput(context, 0, &from));
    BERTH_ORT_TRY(berth_ort_shape_of(from, &shape));
    BERTH_ORT_TRY(berth_ort->KernelContext_GetOutput(context, 0, shape.dims, shape.rank, &to));
    return berth_ort_copy(stream->factory, from, to, stream);
}

static OrtStatus *ORT_API_CALL compute(OrtKernelImpl *base, OrtKernelContext *context) {
    berth_ort_stream *stream = NULL;
    BERTH_ORT_TRY(
        berth_ort_stream_begin_kernel(((memcpy_kernel *)base)->factory, context, &stream));
    return berth_ort_stream_end_kernel(stream, copy_input(stream, context));
}

static void ORT_API_CALL release_kernel(OrtKernelImpl *base) {
    free(base);
}

static OrtStatus *ORT_API_CALL create_kernel(void *factory, const OrtKernelInfo *info,
                                             OrtKernelImpl **result) {
    (void)info;
    memcpy_kernel *self = malloc(sizeof *self);
    if (!self)
        return berth_ort_error(BERTH_NO_MEMORY());
    *self = (memcpy_kernel){.factory = factory};
    self->base.ort_version_supported = BERTH_ORT_API_VERSION;
    self->base.Compute = compute;
    self->base.Release = release_kernel;
    *result = &self->base;
    return NULL;
}

OrtStatus *berth_ort_add_memcpy_kernels(berth_ort_factory *factory, OrtKernelRegistry *registry) {
    BERTH_ORT_TRY(berth_ort_add_kernel(factory, registry, "MemcpyToHost", BERTH_ORT_HOST_OUTPUT,
                                       create_kernel));
    return berth_ort_add_kernel(factory, registry, "MemcpyFromHost", BERTH_ORT_HOST_INPUT,
                                create_kernel);
}

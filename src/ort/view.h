/* Tensors that lie in memory which ONNX Runtime does not own. */
#ifndef BERTH_ORT_VIEW_H
#define BERTH_ORT_VIEW_H

#include "core/memory.h"
#include "ort/api.h"

enum { BERTH_ORT_MAX_RANK = 64 };

typedef struct berth_ort_shape {
    ONNXTensorElementDataType type;
    const int64_t *dims;
    size_t rank;
} berth_ort_shape;

/* Bytes that a tensor may lie in. */
typedef struct berth_ort_span {
    berth_memory *memory; /* what keeps them alive, if we know */
    char *address;
    size_t size;
} berth_ort_span;

/* Refuses a shape that is not valid, or that would be misaligned or too large at that offset. */
berth_status berth_ort_view_check(berth_ort_span span, size_t offset, berth_ort_shape shape,
                                  size_t *size);
/* The tensor holds the span's memory. `info` is read during the call alone. */
OrtStatus *berth_ort_view_create(berth_ort_span span, size_t offset, berth_ort_shape shape,
                                 const OrtMemoryInfo *info, OrtValue **tensor);

/* Allocates nothing. The dimensions are the tensor's own. */
static inline OrtStatus *berth_ort_shape_of(const OrtValue *tensor, berth_ort_shape *shape) {
    return berth_ort->GetTensorElementTypeAndShapeDataReference(tensor, &shape->type, &shape->dims,
                                                                &shape->rank);
}

#endif

/* Outputs that the caller has laid on inputs. A region sees to its own inputs. This sees to those
 * that a later region or a node of ONNX Runtime's still needs, in a model with several outputs. */
#ifndef BERTH_ORT_OVERLAP_H
#define BERTH_ORT_OVERLAP_H

#include "ort/ep.h"
#include "ort/stream.h"

static inline bool berth_ort_overlap(const void *a, size_t a_size, const void *b, size_t b_size) {
    return a_size && b_size && (uintptr_t)a < (uintptr_t)b + b_size &&
           (uintptr_t)b < (uintptr_t)a + a_size;
}

/* From the session's allocator for the device. Freeing accepts one that is zeroed. */
typedef struct berth_ort_buffer {
    OrtAllocator *allocator;
    void *data;
} berth_ort_buffer;

OrtStatus *berth_ort_buffer_allocate(const berth_ort_factory *factory,
                                     const OrtKernelContext *context, size_t size,
                                     berth_ort_buffer *buffer);
void berth_ort_buffer_free(berth_ort_buffer buffer);

/* Call these around a run, on its thread. */
void berth_ort_overlap_begin(const berth_ort_ep *ep);
berth_status berth_ort_overlap_end(const berth_ort_ep *ep);

/* A region calls these for the model's inputs and then for its outputs, and uses the address that
 * they leave in `data`. An output is `final` if no other node reads it. */
berth_status berth_ort_overlap_read(const berth_ort_ep *ep, const void **data, size_t size);
OrtStatus *berth_ort_overlap_write(const berth_ort_ep *ep, const OrtKernelContext *context,
                                   berth_ort_stream *stream, bool final, void **data, size_t size);

#endif

/* Memory for tensors on a device that has streams. */
#ifndef BERTH_ORT_ALLOCATOR_H
#define BERTH_ORT_ALLOCATOR_H

#include "ort/stream.h"

/* `session` only tells one from another, and is NULL for an allocator of the environment's. */
OrtStatus *berth_ort_allocator_create(berth_ort_factory *factory, const void *session,
                                      OrtAllocator **result);
void berth_ort_allocator_release(OrtAllocator *base);

/* Until it is called with NULL, what this thread allocates is first written by work on that stream,
 * so it may be a block that earlier work there still uses. */
void berth_ort_allocate_for(const berth_ort_stream *stream);

/* Those of the session and of the environment. Returns whether it freed anything. */
bool berth_ort_allocators_trim(berth_ort_factory *factory, const void *session, uint64_t before_ns);

#endif

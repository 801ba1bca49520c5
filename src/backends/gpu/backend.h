/* The back end of the CUDA and HIP devices. Each function is an entry of berth_backend. */
#ifndef BERTH_BACKENDS_GPU_BACKEND_H
#define BERTH_BACKENDS_GPU_BACKEND_H

#include "backends/gpu/queue.h"

berth_status berth_gpu_memory_create(berth_memory *memory, size_t size);
berth_status berth_gpu_memory_allocate(berth_memory *memory, size_t size);
berth_status berth_gpu_memory_import(berth_memory *memory, const berth_memory_desc *desc);
berth_status berth_gpu_memory_export(const berth_memory *memory, berth_memory_type type,
                                     berth_handle *handle);
berth_status berth_gpu_memory_access(const berth_memory *memory, bool begin, bool write);
void berth_gpu_memory_destroy(berth_memory *memory);
berth_status berth_gpu_memory_tile(berth_memory *tiled, const berth_tiling *tiling);

berth_status berth_gpu_semaphore_import(berth_device *device, const berth_semaphore_desc *desc,
                                        berth_semaphore **semaphore);

berth_status berth_gpu_copy(berth_device *device, const berth_copy *copy, berth_stream *stream);
berth_status berth_gpu_convert(const berth_conversion *job, berth_stream *stream);
berth_status berth_gpu_convert_frame(const struct berth_frame_job *job, berth_stream *stream);
berth_status berth_gpu_write_frame(const struct berth_frame_write_job *job, berth_stream *stream);

berth_status berth_gpu_stream_create(berth_device *device, berth_stream **stream);
berth_status berth_gpu_stream_lend(berth_stream *stream, void **native);
berth_status berth_gpu_stream_wait(berth_stream *stream, const berth_semaphore_point *points,
                                   size_t count, uint64_t timeout_ns);
berth_status berth_gpu_stream_signal(berth_stream *stream, const berth_semaphore_point *points,
                                     size_t count);
berth_status berth_gpu_stream_submit(berth_stream *stream, berth_stream_function *function,
                                     const void *payload, size_t size);
berth_status berth_gpu_stream_drain(berth_stream *stream, uint64_t timeout_ns);
berth_status berth_gpu_stream_status(berth_stream *stream, bool clear);
void berth_gpu_stream_destroy(berth_stream *stream);

berth_status berth_gpu_stream_issue(berth_stream *stream, const berth_device_work *work,
                                    void *payload, size_t size);
void berth_gpu_stream_mark_external_wait(berth_stream *stream);
bool berth_gpu_stream_trim(berth_stream *stream, uint64_t before_ns);

berth_status berth_gpu_join_graphics(berth_device *device, bool is_vulkan, void *queue);

/* Between this back end's files. */

extern const berth_gpu_code berth_gpu_image_code;

/* Queues a wait for, or a signal of, a semaphore that a GPU's driver imported. */
berth_status berth_gpu_semaphore_queue(berth_stream *stream, berth_semaphore_point point,
                                       bool wait);

/* How a caller's handle reaches a driver. */
typedef enum berth_gpu_handle_kind {
    BERTH_GPU_BY_FD,
    BERTH_GPU_BY_HANDLE_OR_NAME,
    BERTH_GPU_BY_HANDLE,
    BERTH_GPU_BY_OBJECT,
} berth_gpu_handle_kind;

/* `duplicate` is the fd or the NT handle that this made, if any. */
berth_status berth_gpu_handle_prepare(berth_gpu_handle_kind kind, berth_handle handle,
                                      void *pointer, berth_gpu_handle *prepared,
                                      berth_handle *duplicate);

#endif

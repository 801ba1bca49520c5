/* Work that reads one memory and writes another: copies, and images turned into tensors and back.
 */
#include "backends/gpu/backend.h"
#include "backends/gpu/embed.h"
#include "core/frame_write_job.h"
#include "core/image.h"
#include "core/memory.h"
#include "core/stream.h"

BERTH_GPU_DEFINE_CODE(image, BERTH_GPU_IMAGE_MODULE);

typedef struct transfer {
    berth_memory *from, *to;
    union {
        berth_copy copy;
        berth_conversion conversion;
        berth_frame_job frame;
        berth_frame_write_job written;
    };
} transfer;

static void retire_transfer(void *payload) {
    berth_memory_release(((transfer *)payload)->from);
    berth_memory_release(((transfer *)payload)->to);
}

static berth_status start(berth_device *device, const berth_gpu_work *work, transfer *self,
                          berth_stream *stream) {
    berth_memory_retain(self->from);
    berth_memory_retain(self->to);
    return berth_gpu_submit(berth_gpu_of(device), stream, work, self, sizeof *self);
}

static berth_status issue_copy(berth_gpu_queue *queue, void *payload) {
    const berth_copy *copy = &((transfer *)payload)->copy;
    uintptr_t to = (uintptr_t)copy->to;
    uintptr_t from = (uintptr_t)copy->from;
    if (to >= from + copy->size || from >= to + copy->size)
        return berth_gpu_queue_copy(queue, copy->to, copy->from, copy->size);
    /* A driver's copy between ranges that overlap is undefined. */
    char *between = NULL;
    BERTH_TRY(berth_gpu_queue_scratch(queue, copy->size, &between));
    BERTH_TRY(berth_gpu_queue_copy(queue, between, copy->from, copy->size));
    return berth_gpu_queue_copy(queue, copy->to, between, copy->size);
}

berth_status berth_gpu_copy(berth_device *device, const berth_copy *copy, berth_stream *stream) {
    static const berth_gpu_work copying = {issue_copy, retire_transfer, false};
    return start(device, &copying, &(transfer){copy->from_memory, copy->to_memory, .copy = *copy},
                 stream);
}

/* Copies one level of a tiled image to scratch, row by row with no padding. */
static berth_status untile(berth_gpu_queue *queue, void *mipmap, uint32_t level,
                           berth_cuda_copy_3d copy, char **rows) {
    BERTH_TRY(berth_gpu_queue_scratch(queue, copy.row_size * copy.height * copy.depth, rows));
    copy.from.memory_type = BERTH_CUDA_ARRAY_MEMORY;
    copy.to = (berth_cuda_copy_side){.memory_type = BERTH_CUDA_DEVICE_MEMORY,
                                     .device = *rows,
                                     .pitch = copy.row_size,
                                     .height = copy.height};
    BERTH_TRY(BERTH_GPU_CALL(queue->gpu, mipmap_level, &copy.from.array, mipmap, level));
    return BERTH_GPU_CALL(queue->gpu, copy_3d, &copy, queue->native);
}

static berth_status launch(berth_gpu_queue *queue, berth_gpu_kernel kernel, size_t pixels,
                           void *job) {
    BERTH_TRY(berth_gpu_load(queue->gpu, &berth_gpu_image_code));
    int64_t blocks = berth_divide_up((int64_t)pixels, berth_gpu_kernel_desc_of(kernel)->threads);
    return berth_gpu_queue_kernel(queue, kernel, (uint32_t)blocks, job);
}

static size_t pixels_of(const berth_plane *plane) {
    return plane->slices * plane->height * plane->width;
}

static berth_status issue_plane(berth_gpu_queue *queue, void *payload) {
    berth_conversion *job = &((transfer *)payload)->conversion;
    berth_plane *plane = &job->plane;
    if (job->plane_memory->tiles) {
        berth_cuda_copy_3d copy = {
            .row_size = plane->row_pitch, .height = plane->height, .depth = plane->slices};
        BERTH_TRY(untile(queue, job->plane_memory->tiles, job->level, copy, (char **)&plane->data));
    }
    return launch(queue, berth_gpu_kernel_convert_plane, pixels_of(plane), job);
}

berth_status berth_gpu_convert(const berth_conversion *job, berth_stream *stream) {
    static const berth_gpu_work converting = {issue_plane, retire_transfer, false};
    if (pixels_of(&job->plane) > INT32_MAX)
        return BERTH_FAIL(BERTH_UNSUPPORTED,
                          "the plane has %zu pixels, and the limit on a GPU is 2^31",
                          pixels_of(&job->plane));
    return start(job->tensor_memory->device, &converting,
                 &(transfer){job->plane_memory, job->tensor_memory, .conversion = *job}, stream);
}

static berth_status issue_frame(berth_gpu_queue *queue, void *payload) {
    berth_frame_job *job = &((transfer *)payload)->frame;
    if (job->frame_memory->tiles) {
        /* It has one plane, of which nothing below the crops is read. */
        berth_cuda_copy_3d copy = {.row_size = job->components[0].pitch, .depth = 1};
        for (size_t i = 0; i < job->view_count; i++)
            copy.height = berth_max((int64_t)copy.height, job->views[i].y[0].last + 1);
        char *rows = NULL;
        BERTH_TRY(untile(queue, job->frame_memory->tiles, 0, copy, &rows));
        for (int k = 0; k < 3; k++)
            job->components[k].plane = (uint8_t *)rows;
    }
    size_t threads = berth_round_up((int64_t)job->tensor.width * job->tensor.height,
                                    berth_gpu_threads_of_convert_frame);
    return launch(queue, berth_gpu_kernel_convert_frame, job->view_count * threads, job);
}

berth_status berth_gpu_convert_frame(const berth_frame_job *job, berth_stream *stream) {
    static const berth_gpu_work converting = {issue_frame, retire_transfer, false};
    return start(job->tensor_memory->device, &converting,
                 &(transfer){job->frame_memory, job->tensor_memory, .frame = *job}, stream);
}

static berth_status issue_written(berth_gpu_queue *queue, void *payload) {
    berth_frame_write_job *job = &((transfer *)payload)->written;
    size_t pixels = (size_t)job->region.width * job->region.height;
    return launch(queue, berth_gpu_kernel_write_frame,
                  pixels + (job->has_chroma ? berth_frame_chroma_count(job) : 0), job);
}

berth_status berth_gpu_write_frame(const berth_frame_write_job *job, berth_stream *stream) {
    static const berth_gpu_work writing = {issue_written, retire_transfer, false};
    return start(job->tensor_memory->device, &writing,
                 &(transfer){job->tensor_memory, job->frame_memory, .written = *job}, stream);
}

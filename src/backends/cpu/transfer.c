/* Work that reads one memory and writes another: copies, and images turned into tensors and back.
 */
#include "backends/cpu/backend.h"
#include "core/frame_write_job.h"
#include "core/image.h"
#include "core/memory.h"
#include "core/stream.h"
#include "kernels/cpu_features.h"

#include <string.h>

typedef struct transfer {
    berth_memory_use uses[2];
    void (*body)(const struct transfer *self);
    union {
        berth_copy copy;
        berth_conversion conversion;
        berth_frame_job frame;
        berth_frame_write_job written;
    };
} transfer;

static berth_status run_transfer(void *payload, berth_status status) {
    const transfer *self = payload;
    if (status == BERTH_OK)
        status = berth_memory_uses_begin(self->uses, BERTH_COUNT_OF(self->uses));
    if (status == BERTH_OK) {
        self->body(self);
        status = berth_memory_uses_end(self->uses, BERTH_COUNT_OF(self->uses));
    }
    berth_memory_uses_release(self->uses, BERTH_COUNT_OF(self->uses));
    return status;
}

static berth_status start(transfer *self, berth_stream *stream) {
    for (size_t i = 0; i < BERTH_COUNT_OF(self->uses); i++)
        berth_memory_retain(self->uses[i].memory);
    if (!stream)
        return run_transfer(self, BERTH_OK);
    berth_status status = berth_stream_submit(stream, run_transfer, self, sizeof *self);
    return status == BERTH_OK ? status : run_transfer(self, status);
}

static void copy_bytes(const transfer *self) {
    memmove(self->copy.to, self->copy.from, self->copy.size);
}

berth_status berth_cpu_copy(berth_device *device, const berth_copy *copy, berth_stream *stream) {
    (void)device;
    return start(
        &(transfer){.uses = {{copy->from_memory, .write = false}, {copy->to_memory, .write = true}},
                    .body = copy_bytes,
                    .copy = *copy},
        stream);
}

/* A row is read once for each channel, while it is in the cache. */
static void convert_plane(const transfer *self) {
    const berth_conversion job = self->conversion;
    size_t width = job.plane.width;
    size_t pixels = width * job.plane.height;
    size_t pixel_step = job.layout == BERTH_NCHW ? 1 : job.channels;
    size_t channel_step = job.layout == BERTH_NCHW ? pixels : 1;
    for (size_t slice = 0; slice < job.plane.slices; slice++) {
        for (size_t y = 0; y < job.plane.height; y++) {
            const char *row = (const char *)job.plane.data + slice * job.plane.slice_pitch +
                              y * job.plane.row_pitch;
            float *first = job.tensor + slice * pixels * job.channels + y * width * pixel_step;
            for (size_t c = 0; c < job.channels; c++) {
                float *out = first + c * channel_step;
                for (size_t x = 0; x < width; x++)
                    out[x * pixel_step] = berth_conversion_sample(&job, row, x, c);
            }
        }
    }
}

berth_status berth_cpu_convert(const berth_conversion *job, berth_stream *stream) {
    return start(&(transfer){.uses = {{job->plane_memory, .write = false},
                                      {job->tensor_memory, .write = true}},
                             .body = convert_plane,
                             .conversion = *job},
                 stream);
}

typedef struct frame_kernels {
    berth_cpu_features features;
    berth_frame_kernel *convert;
    berth_frame_write_kernel *write;
} frame_kernels;

static const frame_kernels *best_frame_kernels(void) {
    static const frame_kernels kernels[] = {
#if defined(__x86_64__)
        {BERTH_CPU_AVX512, berth_convert_frame_avx512, berth_write_frame_avx512},
        {BERTH_CPU_AVX2, berth_convert_frame_avx2, berth_write_frame_avx2},
#elif defined(__aarch64__)
        {BERTH_CPU_NEON, berth_convert_frame_neon, berth_write_frame_neon},
#endif
        {0, berth_convert_frame_portable, berth_write_frame_portable},
    };
    const frame_kernels *best = kernels;
    while (!berth_cpu_has(berth_cpu_detect(), best->features))
        best++;
    return best;
}

static void convert_frame(const transfer *self) {
    best_frame_kernels()->convert(&self->frame);
}

berth_status berth_cpu_convert_frame(const berth_frame_job *job, berth_stream *stream) {
    return start(&(transfer){.uses = {{job->frame_memory, .write = false},
                                      {job->tensor_memory, .write = true}},
                             .body = convert_frame,
                             .frame = *job},
                 stream);
}

static void write_frame(const transfer *self) {
    best_frame_kernels()->write(&self->written);
}

berth_status berth_cpu_write_frame(const berth_frame_write_job *job, berth_stream *stream) {
    return start(&(transfer){.uses = {{job->tensor_memory, .write = false},
                                      {job->frame_memory, .write = true}},
                             .body = write_frame,
                             .written = *job},
                 stream);
}

/* The Vulkan side, which knows nothing of Berth or ONNX Runtime. It draws each frame as a window on
 * one long picture, and later reads the result. */
#ifndef BERTH_EXAMPLES_VULKAN_GPU_RENDERER_H
#define BERTH_EXAMPLES_VULKAN_GPU_RENDERER_H

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

typedef struct renderer renderer;

typedef enum way { SHARED, EARLY, JOINED, STAGED } way;
/* Each counts frames: those that Vulkan has drawn, and those that the model has run on. */
typedef enum timeline { DRAWN, INFERRED } timeline;
enum { MOST_SLOTS = 8 };

/* `uuid` is as Berth writes it, or NULL for any device. With STAGED, frame and result pass through
 * memory of the host, and that is what is exported. `picture` is copied. */
renderer *renderer_open(const char *uuid, size_t frame_bytes, uint32_t slots, way how,
                        const uint8_t *picture, size_t picture_bytes);
/* What CUDA needs to join the renderer's queue. NULL without JOINED, or if the driver lacks it. */
const void *renderer_compute_queue(const renderer *self);
/* A new opaque fd of memory that holds, for each slot, a frame and then its result. */
int renderer_export_memory(const renderer *self, size_t *size);
/* A new opaque fd of the timeline, or -1 if the driver cannot export one. */
int renderer_export_timeline(const renderer *self, timeline which);

/* Only submits. DRAWN gets to `drawn` when the slot's frame is the picture from that byte on. */
void renderer_draw(const renderer *self, uint32_t slot, size_t offset, uint64_t drawn);
/* The slot's result, of which only that range of bytes is fetched. It waits until INFERRED has got
 * to `inferred`, unless the timelines cannot be exported. */
const uint8_t *renderer_read(const renderer *self, uint32_t slot, size_t offset, size_t size,
                             uint64_t inferred);
/* Waits on the host for the drawing. */
void renderer_finish(const renderer *self);
void renderer_close(renderer *self);

static inline _Noreturn void die(const char *what, const char *why) {
    (void)fprintf(stderr, "%s: %s\n", what, why);
    exit(EXIT_FAILURE);
}

#endif

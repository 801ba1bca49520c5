/* The Vulkan side, which knows nothing of Berth or ONNX Runtime. It draws each frame as a window on
 * one long picture, and later reads the result. */
#ifndef BERTH_EXAMPLES_VULKAN_GPU_RENDERER_H
#define BERTH_EXAMPLES_VULKAN_GPU_RENDERER_H

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

typedef struct renderer renderer;

/* `uuid` is as Berth writes it, or NULL for any device. With `staged`, frame and result pass
 * through memory of the host, and that is what is exported. `picture` is copied. */
renderer *renderer_open(const char *uuid, size_t frame_bytes, bool staged, const uint8_t *picture,
                        size_t picture_bytes);
/* A new opaque fd of memory that holds the frame and then the result. */
int renderer_export_memory(const renderer *self, size_t *size);
/* A new opaque fd of the timeline, or -1 if the driver cannot export one. */
int renderer_export_timeline(const renderer *self);

/* Only submits. The timeline gets to `drawn` when the frame is the picture from that byte on. */
void renderer_draw(const renderer *self, size_t offset, uint64_t drawn);
/* The result, once the timeline has got to `inferred`. Only that range of its bytes is fetched. */
const uint8_t *renderer_read(const renderer *self, size_t offset, size_t size, uint64_t inferred);
/* Waits on the host for the drawing. */
void renderer_finish(const renderer *self);
void renderer_close(renderer *self);

static inline _Noreturn void die(const char *what, const char *why) {
    (void)fprintf(stderr, "%s: %s\n", what, why);
    exit(EXIT_FAILURE);
}

#endif

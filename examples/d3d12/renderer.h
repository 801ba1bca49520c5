/* Direct3D 12's side: a buffer that holds a frame and then its result, and a fence. */
#ifndef D3D12_EXAMPLE_RENDERER_H
#define D3D12_EXAMPLE_RENDERER_H

#include <stdbool.h>
#include <stdint.h>

#define WIN32_LEAN_AND_MEAN
#include <windows.h>

enum { CHANNELS = 4, SIDE = 64, FRAME_FLOATS = CHANNELS * SIDE * SIDE };
/* Direct3D allocates in steps of 64 KiB, so the buffer's size is also its allocation's. */
enum { FRAME_SIZE = FRAME_FLOATS * sizeof(float), BUFFER_SIZE = 2 * FRAME_SIZE };

typedef struct renderer renderer;

_Noreturn void die(const char *what, const char *why);

/* On the adapter of that LUID, or with NULL on the first. A buffer is either shared or visible to
 * the CPU: Direct3D allows none that is both. */
renderer *renderer_open(const LUID *adapter, bool shared);
void renderer_close(renderer *self);

/* Each returns a new handle, which the caller closes. */
HANDLE renderer_share_buffer(const renderer *self);
HANDLE renderer_share_fence(const renderer *self);
/* Of a buffer that is not shared. */
void *renderer_map_buffer(const renderer *self);

/* Queues a copy of the frame into the buffer, and then a signal of `drawn`. */
void renderer_draw(const renderer *self, const float *frame, uint64_t drawn);
/* Queues a wait for `computed`, fetches the result, and returns when the fence is one further. */
const float *renderer_read(const renderer *self, uint64_t computed);

#endif

/* What an input's header stands for. The client checks it just as the server will. */
#ifndef BERTH_SERVE_INPUT_H
#define BERTH_SERVE_INPUT_H

#include "serve/protocol.h"

typedef struct berth_serve_input {
    berth_tensor_info tensor; /* with no data if it is a frame */
    berth_memory *memory;     /* in which it lies */
    berth_device *gpu;        /* of that memory, or NULL */
    berth_image *image;       /* of a frame */
    berth_frame_desc desc;
    berth_rectangle *crops; /* NULL, or one for each row of the tensor */
    size_t end;             /* in the memory, of what the client writes */
    bool needs_copy;        /* it cannot be read where it lies */
} berth_serve_input;

/* NULL for memory of the host. */
berth_device *berth_serve_gpu_of(const berth_memory *memory);
/* What a query calls it: "" for the host. */
const char *berth_serve_gpu_id(const berth_device *gpu);

/* `memory` is the one that the header names. `room` counts from the start of the ring, and its size
 * also bounds a tensor that lies elsewhere. Release the input after a failure too. */
berth_status berth_serve_input_read(const berth_wire_input *header,
                                    const berth_tensor_info *declared, berth_memory *memory,
                                    struct berth_room room, berth_serve_input *input);
/* Takes a copy of a frame's crops, which lie in the room. */
berth_status berth_serve_input_read_crops(const berth_wire_input *header, const void *room,
                                          berth_serve_input *input);
void berth_serve_input_release(berth_serve_input *input);

/* Makes `*staging` private memory of at least that size, on the GPU or with NULL on the host. */
berth_status berth_serve_staging_reserve(berth_device *gpu, size_t size, berth_memory **staging);
/* Copies the tensor there, or converts the frame. */
berth_status berth_serve_input_stage(const berth_serve_input *input, berth_memory *staging,
                                     size_t offset);

#endif

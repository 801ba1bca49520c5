/* What `berth serve` and its clients say to each other. Each checks all that the other sends.
 *
 * On a SOCK_SEQPACKET socket: the server's welcome, the client's hello and its channel's handshake,
 * and the server's verdict. After that, a slot's frame holds a berth_wire_input for each input, and
 * its result a berth_wire_reply. Behind those, each tensor has a fixed range of bytes: its room. */
#ifndef BERTH_SERVE_PROTOCOL_H
#define BERTH_SERVE_PROTOCOL_H

#include "serve/shape.h"

#include <berth/channel.h>

#include <string.h>

#define BERTH_SERVE_MAGIC "berthsrv"
#define BERTH_SERVE_HANDSHAKE_NS (UINT64_C(5) * 1000 * 1000 * 1000)

enum {
    BERTH_SERVE_VERSION = 1,
    BERTH_SERVE_MAX_TENSORS = 128, /* inputs and outputs together */
    BERTH_SERVE_NAME_CAPACITY = 128,
};

typedef struct berth_wire_shape {
    int32_t type, rank;
    int64_t dims[BERTH_MAX_TENSOR_RANK];
} berth_wire_shape;

typedef struct berth_wire_verdict {
    uint64_t refused;
    char reason[BERTH_ERROR_CAPACITY];
} berth_wire_verdict;

typedef struct berth_wire_welcome {
    char magic[8];
    uint64_t version;
    berth_wire_verdict verdict;
    uint32_t input_count, output_count;
    struct {
        char name[BERTH_SERVE_NAME_CAPACITY];
        berth_wire_shape shape;
    } tensors[BERTH_SERVE_MAX_TENSORS];
} berth_wire_welcome;

typedef struct berth_wire_hello {
    uint64_t input_capacity, output_capacity;
} berth_wire_hello;

typedef struct berth_wire_input {
    /* A frame has no shape, so a client that knows no siting leaves it 0, the default. */
    union {
        berth_wire_shape shape;
        uint32_t siting;
    };
    /* The rest is for a frame; a tensor has the format 0. */
    uint32_t format, width, height, layout_count;
    uint64_t offset;
    berth_plane_layout layouts[3];
    uint8_t desc[offsetof(berth_frame_desc, siting)]; /* the start of a berth_frame_desc */
} berth_wire_input;

_Static_assert(sizeof(berth_wire_input) == 264, "another layout needs another version");

typedef struct berth_wire_reply {
    berth_wire_verdict verdict;
    berth_wire_shape outputs[];
} berth_wire_reply;

/* Padding that differs only costs another check. */
static inline bool berth_wire_equal(const void *one, const void *other, size_t size) {
    return memcmp(one, other, size) == 0;
}

/* A header that is not written stays in the peer's cache. */
static inline void berth_wire_update(void *shared, const void *ours, size_t size) {
    if (!berth_wire_equal(shared, ours, size))
        memcpy(shared, ours, size);
}

/* The inputs, and then the outputs. */
typedef struct berth_signature {
    size_t input_count, output_count;
    berth_tensor_info *tensors;
} berth_signature;

/* Where each tensor lies: an input in a slot's frame, and an output in its result. */
typedef struct berth_slot_layout {
    size_t frame_size, result_size;
    struct berth_room {
        size_t offset, size;
    } of[BERTH_SERVE_MAX_TENSORS];
} berth_slot_layout;

berth_status berth_welcome_write(const berth_signature *model, berth_wire_welcome *welcome);
/* model->tensors must have room for the most, and comes to point into the welcome. */
berth_status berth_welcome_read(berth_wire_welcome *welcome, berth_signature *model);

/* A refusal carries berth_last_error(). */
void berth_verdict_write(berth_status status, berth_wire_verdict *verdict);
berth_status berth_verdict_read(const berth_wire_verdict *verdict);

berth_wire_shape berth_wire_shape_of(const berth_tensor_info *tensor);

berth_status berth_slot_layout_compute(const berth_signature *model, berth_wire_hello hello,
                                       berth_slot_layout *layout);
/* `option` names the capacity that would have to grow. */
berth_status berth_room_check(struct berth_room room, const char *name, size_t size,
                              const char *option);

/* What an input's header stands for. */
typedef struct berth_serve_input {
    berth_tensor_info tensor; /* with no data if it is a frame */
    berth_image *image;       /* of a frame */
    berth_frame_desc desc;
    size_t size; /* of what the client writes */
} berth_serve_input;

/* `room` counts from the start of the ring. The caller releases input->image, also on failure. */
berth_status berth_serve_input_read(const berth_wire_input *header,
                                    const berth_tensor_info *declared, berth_memory *ring,
                                    struct berth_room room, berth_serve_input *input);

#endif

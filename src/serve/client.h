/* A client, from the inside. The channel counts frames, and the caller counts requests. The two
 * differ once a request has been replaced before it was sent. */
#ifndef BERTH_SERVE_CLIENT_H
#define BERTH_SERVE_CLIENT_H

#include "channel/channel.h"
#include "serve/input.h"
#include "serve/query.h"

/* The header that an input last had, which need not be checked again. */
typedef struct berth_known_input {
    berth_wire_input header;
    size_t size;
    berth_frame_desc desc;     /* of a frame, completed by the model */
    berth_memory *room_memory; /* where the caller was last told to write it */
    uint64_t request;          /* the last that it was given for */
} berth_known_input;

typedef struct berth_shared_memory {
    berth_memory *memory;
    uint64_t request, frame; /* the last that it was given for, and the last that was sent */
} berth_shared_memory;

struct berth_client {
    char *path, *model_name;
    uint64_t flags;
    long process;
    berth_call *first_call; /* closed, but it holds the model */
    const berth_signature *model;
    berth_wire_hello hello;
    berth_slot_layout layout;
    berth_channel *channel;
    berth_wire_key key;

    /* Inputs */
    berth_device *gpu;
    berth_known_input inputs[BERTH_SERVE_MAX_TENSORS];
    berth_shared_memory shared[BERTH_SERVE_MAX_MEMORIES];
    /* Rooms for inputs that the ring cannot take: on the host, and on the GPU. */
    berth_memory *side_rings[2];

    /* Requests. Where one is named by its number, 0 stands for none. */
    berth_slot slot;    /* of the frame that is being written, or number 0 */
    uint64_t sent;      /* frames */
    uint64_t *requests; /* for each slot, the one that was sent in it */
    uint64_t submitted, collected;
    uint64_t held;     /* lies in `slot`, and waits its turn */
    uint64_t answered; /* lies in `answer`, and has yet to be collected */
    berth_slot answer;
    bool has_results;
    berth_tensor_info results[BERTH_SERVE_MAX_TENSORS];

    /* Reconnecting */
    enum { BERTH_CONNECTED, BERTH_AWAY, BERTH_ENDED } state;
    char farewell[BERTH_ERROR_CAPACITY]; /* why it has ended */
    uint64_t completed;                  /* frames, when the server went */
    unsigned losses;                     /* of servers that went in a row with that same count */
    uint64_t next_attempt_ns;
};

berth_status berth_client_check(const berth_client *client);
/* For good, with berth_last_error() as the reason. Returns BERTH_DISCONNECTED. */
berth_status berth_client_end(berth_client *client);
/* One attempt, in the state BERTH_AWAY. */
berth_status berth_client_reconnect(berth_client *client);
/* Gives the server shared[index], or another memory in its place. */
berth_status berth_client_share(berth_client *client, size_t index, const berth_memory *memory);

#endif

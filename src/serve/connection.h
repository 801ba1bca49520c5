/* The server's end of one client, short of running the model. */
#ifndef BERTH_SERVE_CONNECTION_H
#define BERTH_SERVE_CONNECTION_H

#include "serve/protocol.h"

/* For each client. */
typedef struct berth_serve_limits {
    size_t slots, bytes;
} berth_serve_limits;

/* What a slot's inputs were when it last came round. */
typedef struct berth_request {
    berth_wire_input *headers;
    berth_serve_input *inputs;
    bool valid;
} berth_request;

typedef struct berth_connection {
    const berth_signature *model;
    berth_channel *channel;
    berth_slot_layout layout;
    size_t slots;
    berth_request *requests;
    /* Laid out like a slot's frame, for inputs that the client must not reach. */
    berth_memory *staging;
} berth_connection;

/* Tells the client the reason for a refusal. Close it after a failure too. */
berth_status berth_connection_open(berth_handle socket, const berth_signature *model,
                                   berth_serve_limits limits, berth_connection *connection);
void berth_connection_close(berth_connection *connection);
/* In place of opening: tells the client berth_last_error(). */
void berth_connection_refuse(berth_handle socket);

/* Checks a slot's headers into requests[slot->index], and converts its frames into `staging`. */
berth_status berth_connection_read(berth_connection *connection, const berth_slot *slot,
                                   bool *changed);
/* The room for an output of that shape, which the reply then names. */
berth_status berth_connection_place(const berth_connection *connection, const berth_slot *slot,
                                    size_t output, const berth_tensor_info *tensor, void **data);
/* Completes the slot, with berth_last_error() if the request has failed. */
berth_status berth_connection_reply(const berth_connection *connection, const berth_slot *slot,
                                    berth_status outcome);

#endif

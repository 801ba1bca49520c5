/* Calling a server: its welcome, and the queries that may follow. */
#ifndef BERTH_SERVE_QUERY_H
#define BERTH_SERVE_QUERY_H

#include "serve/protocol.h"

/* A socket on which the server has welcomed us. It is large, so keep it off the stack. */
typedef struct berth_call {
    berth_handle socket;
    uint64_t deadline_ns; /* of the handshake */
    berth_wire_welcome welcome;
    berth_signature model;
    berth_tensor_info tensors[BERTH_SERVE_MAX_TENSORS];
} berth_call;

/* Gives a server that is not listening yet `timeout_ns` to start. Close it after a failure too. */
berth_status berth_call_open(const char *path, uint64_t timeout_ns, berth_call **call);
void berth_call_close(berth_call *call);

/* Replaces the welcome with that of another model. */
berth_status berth_call_choose_model(berth_call *call, const char *name);
/* Gives the memory to the connection of that key. */
berth_status berth_call_share(berth_call *call, berth_wire_key key, size_t number,
                              const berth_memory *memory);
/* A memory that holds JSON. */
berth_status berth_call_status(berth_call *call, berth_memory **text);

/* Whether a server would take it: nobody must be able to shrink it. */
bool berth_memory_can_be_shared(const berth_memory *memory);

#endif

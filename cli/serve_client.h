/* Running one client's requests. */
#ifndef BERTH_CLI_SERVE_CLIENT_H
#define BERTH_CLI_SERVE_CLIENT_H

#include "serve/connection.h"
#include "session.h"

typedef struct berth_cli_service {
    const berth_host_model *model;
    berth_serve_limits limits;
    /* Whether the model may be given memory that a client can change while it runs. */
    bool in_place;
    berth_handle stop;
    _Atomic uint64_t answered, failed;
    atomic_size_t active_clients; /* that are connected and have not fallen silent */
} berth_cli_service;

/* Returns when the client has gone, or the server has stopped and its requests are answered. */
void berth_cli_serve_client(berth_cli_service *service, berth_handle socket);

#endif

#include "weights/copy.h"

#include "os/segment.h"
#include "os/wait.h"
#include "weights/shelf.h"

#include <stdio.h>
#include <stdlib.h>

/* Less than this is not worth one of the system's few segments. */
enum { LEAST_SEGMENT = 32 << 10 };

/* A writer that takes longer than this has been stopped, as by a debugger. */
static const uint64_t patience_ns = 3000000000, patience_ns_per_byte = 20;
/* After that, its shelf is not waited for again so soon: the waits would add up. */
static const uint64_t grudge_ns = 30000000000;
static const uint64_t poll_ns = 1000000;

typedef struct source {
    berth_shelf *shelf;
    _Atomic uint64_t no_waiting_until;
} source;

static source on_disk = {berth_shelf_on_disk}, in_memory = {berth_shelf_in_memory};

typedef struct request {
    const berth_bundle *bundle;
    const berth_weight_options *options;
    bool wait;
    berth_weight_account *account;
    void *memory;
    bool packed;
} request;

/* A shelf that fails only leaves `memory` NULL. */
static berth_status ask(source *from, request *self) {
    uint64_t deadline = berth_os_deadline(patience_ns + self->bundle->bytes * patience_ns_per_byte);
    berth_status status = BERTH_OK;
    while ((status = from->shelf(self->bundle, self->options, &self->memory, &self->packed)) ==
           BERTH_TIMEOUT) {
        if (!self->wait)
            return status;
        uint64_t now = berth_os_now_ns();
        if (now > deadline)
            from->no_waiting_until = now + grudge_ns;
        if (now < from->no_waiting_until)
            break;
        berth_os_sleep(poll_ns);
    }
    char *obstacle = self->account->obstacle;
    if (status != BERTH_OK && !*obstacle)
        (void)snprintf(obstacle, sizeof self->account->obstacle, "%s", berth_last_error());
    return BERTH_OK;
}

static berth_status bring_to_host(request *self) {
    const berth_weight_options *options = self->options;
    if (*options->cache_dir)
        BERTH_TRY(ask(&on_disk, self));
    if (!self->memory && options->sharing == BERTH_SHARING_USER && !options->device.upload &&
        self->bundle->bytes >= LEAST_SEGMENT)
        BERTH_TRY(ask(&in_memory, self));
    if (self->memory)
        return BERTH_OK;
    self->packed = true;
    BERTH_TRY(berth_bundle_pack_privately(self->bundle, &self->memory));
    return berth_os_pages_make_read_only(self->memory, self->bundle->bytes);
}

berth_status berth_weight_copy_create(const berth_bundle *bundle,
                                      const berth_weight_options *options, bool wait,
                                      berth_weight_account *account, berth_weight_copy **copy) {
    berth_weight_copy *made = malloc(sizeof *made);
    if (!made)
        return BERTH_NO_MEMORY();
    request self = {bundle, options, wait, account};
    berth_status status = bring_to_host(&self);
    const berth_weight_device *device = &options->device;
    *made = (berth_weight_copy){self.memory, bundle->bytes, *device};
    if (status == BERTH_OK && device->upload)
        status = device->upload(device->context, self.memory, bundle->bytes, &made->memory);
    if (status != BERTH_OK || device->upload)
        berth_os_pages_unmap(self.memory, bundle->bytes);
    if (status != BERTH_OK) {
        free(made);
        return status;
    }
    *(self.packed ? &account->packed_bytes : &account->found_bytes) += bundle->bytes;
    *copy = made;
    return BERTH_OK;
}

void berth_weight_copy_destroy(berth_weight_copy *copy) {
    if (copy->device.upload)
        copy->device.discard(copy->device.context, copy->memory);
    else
        berth_os_pages_unmap(copy->memory, copy->bytes);
    free(copy);
}

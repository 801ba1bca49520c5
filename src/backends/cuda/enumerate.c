/* NVML knows the cards, and leaves no trace once it is closed. CUDA's manual says how two variables
 * turn cards into ordinals. Whatever the manual leaves open is left to CUDA. */
#include "backends/cuda/enumerate.h"

#include "backends/cuda/nvml.h"
#include "backends/gpu/vendor.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define UUID_PREFIX "GPU-"

typedef struct nvml {
    BERTH_NVML_CALLS(BERTH_GPU_DECLARE)
} nvml;

typedef struct card {
    char model[96], uuid[80];
    berth_nvml_place place;
    int major, minor;
} card;

typedef struct machine {
    card cards[BERTH_GPU_MOST_DEVICES]; /* in the order of the bus */
    unsigned count;
    bool in_order; /* CUDA numbers them so too */
    bool alike;
} machine;

/* CUDA lists the parts of a partitioned card, and some drivers drop a card that is too old. */
static bool read_card(const nvml *library, unsigned index, card *read) {
    enum { OLDEST = 6 };
    void *handle = NULL;
    if (library->get(index, &handle) != 0)
        return false;
    unsigned partitioned = 0;
    int result = library->partitioned(handle, &partitioned, &(unsigned){0});
    return (result == BERTH_NVML_NOT_SUPPORTED || (result == 0 && !partitioned)) &&
           library->name(handle, read->model, sizeof read->model) == 0 &&
           library->uuid(handle, read->uuid, sizeof read->uuid) == 0 &&
           strncmp(read->uuid, UUID_PREFIX, strlen(UUID_PREFIX)) == 0 &&
           library->place(handle, &read->place) == 0 &&
           library->version(handle, &read->major, &read->minor) == 0 && read->major >= OLDEST;
}

static uint64_t address_of(const card *which) {
    return (uint64_t)which->place.domain << 16 | which->place.bus << 8 | which->place.slot;
}

static int compare_cards(const void *a, const void *b) {
    return (address_of(a) > address_of(b)) - (address_of(a) < address_of(b));
}

static bool read_cards(machine *self) {
#define SYMBOL(ours, theirs, ...) {#theirs, offsetof(nvml, ours)},
    static const berth_gpu_symbol symbols[] = {BERTH_NVML_CALLS(SYMBOL)};
    /* No name for Windows, which does not fork, and where only CUDA knows a GPU's LUID. */
    static const char *const names[] = {"libnvidia-ml.so.1", NULL};
    nvml library;
    if (berth_gpu_symbols_load(names, symbols, BERTH_COUNT_OF(symbols), &library) != BERTH_OK ||
        library.open() != 0)
        return false;
    bool known = library.count(&self->count) == 0 && self->count <= BERTH_GPU_MOST_DEVICES;
    for (unsigned i = 0; i < self->count && known; i++)
        known = read_card(&library, i, &self->cards[i]);
    (void)library.close();
    if (known)
        qsort(self->cards, self->count, sizeof(card), compare_cards);
    return known;
}

static void check_order(machine *self) {
    const char *order = getenv("CUDA_DEVICE_ORDER");
    self->in_order = self->count == 1 || (order && strcmp(order, "PCI_BUS_ID") == 0);
    self->alike = true;
    for (const card *each = self->cards; each < self->cards + self->count; each++)
        self->alike &= strcmp(each->model, self->cards->model) == 0 &&
                       each->major == self->cards->major && each->minor == self->cards->minor;
}

static void describe(const card *which, bool certain, berth_gpu_ids *ids) {
    (void)snprintf(ids->of[BERTH_DEVICE_MODEL], sizeof *ids->of, "%s", which->model);
    if (!certain)
        return;
    (void)snprintf(ids->of[BERTH_DEVICE_UUID], sizeof *ids->of, "uuid:%s",
                   which->uuid + strlen(UUID_PREFIX));
    (void)snprintf(ids->of[BERTH_DEVICE_PCI], sizeof *ids->of, "pci:%04X:%02X:%02X.0",
                   which->place.domain, which->place.bus, which->place.slot);
}

enum { END_OF_LIST = -1, UNCLEAR = -2 };

/* The card that one entry of CUDA_VISIBLE_DEVICES names. */
static int card_named(const machine *self, const char *entry, size_t length, bool by_uuid) {
    if (!by_uuid) {
        size_t sign = *entry == '-';
        if (length == sign || length > 4 || strspn(entry + sign, "0123456789") != length - sign)
            return UNCLEAR;
        long index = strtol(entry, NULL, 10);
        return index < 0 || index >= (long)self->count ? END_OF_LIST : (int)index;
    }
    int found = UNCLEAR;
    int matches = 0;
    for (unsigned i = 0; i < self->count && length > strlen(UUID_PREFIX); i++)
        if (strncmp(self->cards[i].uuid, entry, length) == 0) {
            found = (int)i;
            matches++;
        }
    return matches == 1 ? found : UNCLEAR;
}

/* By default the fastest comes first, and the manual does not say how equals are ordered. */
static bool list_visible(const machine *self, const char *list, berth_gpu_ids *ids, int *count) {
    bool by_uuid = list && strncmp(list, UUID_PREFIX, strlen(UUID_PREFIX)) == 0;
    bool certain = by_uuid || self->in_order;
    uint32_t taken = 0;
    while (list ? *list != 0 : *count < (int)self->count) {
        size_t length = list ? strcspn(list, ",") : 0;
        int index = list ? card_named(self, list, length, by_uuid) : *count;
        if (index == END_OF_LIST)
            break;
        if (index == UNCLEAR || taken >> index & 1 || !(certain || self->alike))
            return false;
        taken |= 1U << index;
        describe(&self->cards[index], certain, &ids[(*count)++]);
        if (list)
            list += length + (list[length] == ',');
    }
    return true;
}

bool berth_cuda_enumerate(berth_gpu_ids ids[BERTH_GPU_MOST_DEVICES], int *count) {
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    machine self = {0};
    *count = 0;
    if (visible && !*visible)
        return true;
    /* A client of the multi-process service sees the devices that its server has chosen. */
    if (getenv("CUDA_MPS_PIPE_DIRECTORY") || !read_cards(&self))
        return false;
    check_order(&self);
    return list_visible(&self, visible, ids, count);
}

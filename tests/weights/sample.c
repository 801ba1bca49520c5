#include "sample.h"

#include "os/wait.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static const size_t sizes[SAMPLE_WEIGHTS] = {101, 70001, (4 << 20) + 12345};

atomic_int *sample_packs;
static uint64_t salt;

int sample_reset(void **state) {
    (void)state;
    if (!sample_packs)
        sample_packs = mmap(NULL, sizeof *sample_packs, PROT_READ | PROT_WRITE,
                            MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    *sample_packs = 0;
    salt = berth_os_now_ns();
    return 0;
}

static berth_status pack(const berth_weight *weight, void *packed) {
    const sample *self = weight->context;
    ++*sample_packs;
    memcpy(packed, weight->sources[0].data, weight->packed_bytes);
    if (self->signal_while_packing && weight == &self->list[SAMPLE_LARGE])
        (void)raise(self->signal_while_packing);
    usleep(10000); /* so that loads which start together overlap */
    *(uint8_t *)packed ^= self->recipe;
    return BERTH_OK;
}

sample *sample_create(int model, berth_sharing sharing) {
    sample *self = malloc(sizeof *self);
    assert_non_null(self);
    *self = (sample){.options = {.sharing = sharing, .cache_limit = 1 << 30}, .recipe = 1};
    for (size_t i = 0; i < SAMPLE_WEIGHTS; i++) {
        void *source = malloc(sizes[i]);
        assert_non_null(source);
        memset(source, model + 1, sizes[i]);
        memcpy(source, &salt, sizeof salt);
        self->list[i] = (berth_weight){
            {{source, sizes[i]}}, &self->recipe, sizeof self->recipe, sizes[i], pack, self,
            &self->packed[i]};
    }
    return self;
}

bool sample_is_right(const sample *self) {
    for (size_t i = 0; i < SAMPLE_WEIGHTS; i++) {
        const uint8_t *source = self->list[i].sources[0].data;
        const uint8_t *packed = self->packed[i];
        if ((uintptr_t)packed % BERTH_WEIGHT_ALIGNMENT || *packed != (*source ^ self->recipe) ||
            memcmp(packed + 1, source + 1, sizes[i] - 1) != 0)
            return false;
    }
    return true;
}

bool sample_load(sample *self) {
    berth_weights_sweep(&self->options);
    return berth_weights_load(self->list, SAMPLE_WEIGHTS, &self->options, &self->weights) ==
               BERTH_OK &&
           sample_is_right(self);
}

void sample_free(sample *self) {
    berth_weights_release(&self->weights);
    for (size_t i = 0; i < SAMPLE_WEIGHTS; i++)
        free((void *)self->list[i].sources[0].data);
    free(self);
}

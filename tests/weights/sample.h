/* A made-up model's weights, whose packing is counted across processes. */
#ifndef BERTH_TESTS_WEIGHTS_SAMPLE_H
#define BERTH_TESTS_WEIGHTS_SAMPLE_H

#include "weights/weights.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdbool.h>

#include <cmocka.h>

/* Two small weights and a large one, which make two groups. */
enum { SAMPLE_WEIGHTS = 3, SAMPLE_GROUPS = 2, SAMPLE_LARGE = 2, SAMPLE_MIB = 5 };

typedef struct sample {
    berth_weight_options options;
    berth_weight list[SAMPLE_WEIGHTS];
    const void *packed[SAMPLE_WEIGHTS];
    uint8_t recipe;
    int signal_while_packing; /* raised half-way through the large weight */
    berth_weights weights;
} sample;

/* The weights packed since sample_reset, in this process and its children. */
extern atomic_int *sample_packs;
/* A test's set-up. Samples made after it share nothing with earlier ones, or another run's. */
int sample_reset(void **state);

/* Samples of the same `model` are equal. */
sample *sample_create(int model, berth_sharing sharing);
/* Whether the load succeeded and every packed byte is right. */
bool sample_load(sample *self);
bool sample_is_right(const sample *self);
void sample_free(sample *self);

#endif

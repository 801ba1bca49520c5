#include "ops/gpu/tuning.h"

#include "core/memory.h"
#include "graph/operator.h"
#include "ops/gpu/autotune.h"
#include "ops/gpu/benchmark.h"

#include <stdlib.h>
#include <string.h>

/* Measuring takes as long as hundreds of runs, which a model with ever new shapes cannot repay. */
enum { MOST_MEASURED_PLANS = 8 };

/* Layers that agree in all this are measured once. */
typedef struct layer_key {
    berth_gpu_layer layer;
    int64_t groups, strides[4], misalignment, activates;
} layer_key;

typedef struct berth_gpu_tuned_layer {
    struct berth_gpu_tuned_layer *next;
    layer_key of;
    berth_gpu_choice choice;
} tuned_layer;

typedef struct berth_gpu_plain_filter {
    struct berth_gpu_plain_filter *next;
    const void *packed;
    berth_memory *memory;
} plain_filter;

static layer_key layer_key_of(const berth_step *step) {
    const berth_tensor *image = &step->inputs[BERTH_CONVOLVE_IMAGE];
    layer_key key = {
        .layer = {step->window, image->dims[0], image->dims[1], step->outputs->dims[1],
                  .may_round = berth_gpu_operand_type(step->node, true) != BERTH_F32,
                  .has_bias = step->inputs[BERTH_CONVOLVE_BIAS].buffer != NULL,
                  .has_addend = step->inputs[BERTH_CONVOLVE_ADDEND].buffer != NULL},
        .groups = step->inputs[BERTH_CONVOLVE_FILTER].dims[BERTH_FILTER_GROUP],
        .misalignment = image->offset % 4,
        .activates = step->activation.kind != BERTH_IDENTITY,
    };
    for (int axis = 0; axis < 4; axis++)
        key.strides[axis] = image->dims[axis] > 1 ? image->strides[axis] : 0;
    return key;
}

static bool suits_libraries(const layer_key *key) {
    const berth_gpu_layer *layer = &key->layer;
    int64_t line = layer->channels * layer->window.x.input;
    const int64_t dense[] = {line * layer->window.y.input, 1, line, layer->channels};
    const int64_t dims[] = {layer->batch, layer->channels, layer->window.y.input,
                            layer->window.x.input};
    for (int axis = 0; axis < 4; axis++)
        if (dims[axis] > 1 && key->strides[axis] != dense[axis])
            return false;
    return key->groups == 1 && key->misalignment == 0;
}

static const tuned_layer *look_up(const berth_gpu_tuner *tuner, const layer_key *key) {
    const tuned_layer *known = tuner->layers;
    while (known && memcmp(&known->of, key, sizeof *key) != 0)
        known = known->next;
    return known;
}

/* Benchmarks and libraries both wait for the whole GPU, so no wait may begin meanwhile. */
static const tuned_layer *measure(berth_gpu_tuner *tuner, const berth_gpu_launch *launch,
                                  const layer_key *key) {
    tuned_layer *made = malloc(sizeof *made);
    berth_status status = BERTH_FAILED;
    if (made && berth_gpu_try_lock_waits(tuner->gpu)) {
        *made = (tuned_layer){tuner->layers, *key};
        status = berth_gpu_autotune(tuner->gpu, launch,
                                    tuner->libraries && suits_libraries(key) ? &key->layer : NULL,
                                    &made->choice);
        berth_gpu_unlock_waits(tuner->gpu);
    }
    if (status == BERTH_OK)
        return tuner->layers = made;
    free(made);
    return NULL;
}

typedef struct unpacking {
    const berth_gpu_launch *launch;
    void *to;
} unpacking;

static berth_status issue_unpacking(berth_gpu_queue *queue, void *payload) {
    const unpacking *self = payload;
    return berth_gpu_convert_filter(queue, self->launch, self->launch->gemm->packer->unpack,
                                    self->launch->packed, self->to);
}

/* Unpacks the filter for a library, since the model's own has been freed. NULL without memory. */
static const void *plain_filter_of(berth_gpu_tuner *tuner, const berth_gpu_launch *launch) {
    static const berth_gpu_work work = {.issue = issue_unpacking};
    for (const plain_filter *known = tuner->filters; known; known = known->next)
        if (known->packed == launch->packed)
            return known->memory->address;
    size_t count = (size_t)berth_tensor_count(&launch->step->inputs[BERTH_CONVOLVE_FILTER]);
    plain_filter *made = malloc(sizeof *made);
    berth_memory *memory = NULL;
    if (!made ||
        berth_memory_allocate(&tuner->gpu->device, count * sizeof(float), &memory) != BERTH_OK ||
        berth_gpu_submit(tuner->gpu, NULL, &work, &(unpacking){launch, memory->address},
                         sizeof(unpacking)) != BERTH_OK) {
        berth_memory_release(memory);
        free(made);
        return NULL;
    }
    *made = (plain_filter){tuner->filters, launch->packed, memory};
    tuner->filters = made;
    return memory->address;
}

static void apply_choice(berth_gpu_tuner *tuner, const berth_gpu_choice *choice,
                         berth_gpu_launch *launch) {
    (void)berth_gpu_candidate_apply(tuner->gpu, &choice->kernel, launch);
    launch->notes = choice->notes;
    launch->plain_filter = choice->call ? plain_filter_of(tuner, launch) : NULL;
    if (!launch->plain_filter)
        return;
    launch->call = choice->call;
    if (launch->partial_bytes < choice->call->workspace_bytes)
        launch->partial_bytes = choice->call->workspace_bytes;
}

static bool is_measurable(const berth_gpu_launch *launch) {
    return launch->gemm && launch->packed && berth_gpu_benchmark_is_worthwhile(launch);
}

bool berth_gpu_tune(berth_gpu_tuner *tuner, berth_gpu_launch *launches, size_t count,
                    bool may_block) {
    size_t first = 0;
    while (first < count && !is_measurable(&launches[first]))
        first++;
    /* Even the lock may be held by a thread that waits for the GPU. */
    if (first == count || !may_block)
        return first == count;
    pthread_mutex_lock(&tuner->lock);
    const tuned_layer *latest = tuner->layers;
    for (berth_gpu_launch *launch = launches; launch < launches + count; launch++) {
        if (!is_measurable(launch))
            continue;
        layer_key key = layer_key_of(launch->step);
        const tuned_layer *found = look_up(tuner, &key);
        if (!found && tuner->measured_plans < MOST_MEASURED_PLANS)
            found = measure(tuner, launch, &key);
        if (found)
            apply_choice(tuner, &found->choice, launch);
    }
    tuner->measured_plans += tuner->layers != latest;
    pthread_mutex_unlock(&tuner->lock);
    return true;
}

void berth_gpu_tuner_release(berth_gpu_tuner *tuner) {
    for (tuned_layer *first; (first = tuner->layers); free(first)) {
        tuner->layers = first->next;
        berth_gpu_call_destroy(first->choice.call);
    }
    for (plain_filter *first; (first = tuner->filters); free(first)) {
        tuner->filters = first->next;
        berth_memory_release(first->memory);
    }
    pthread_mutex_destroy(&tuner->lock);
}

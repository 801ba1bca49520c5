#include "ops/gpu/tuning.h"

#include "core/memory.h"
#include "graph/operator.h"
#include "ops/gpu/contest.h"
#include "ops/gpu/trial.h"

#include <stdlib.h>
#include <string.h>

/* Measuring takes as long as hundreds of runs, which a model with ever new shapes cannot repay. */
enum { MOST_MEASURED_PLANS = 8 };

/* Layers that agree in all this are measured once. */
typedef struct likeness {
    berth_gpu_layer layer;
    int64_t groups, strides[4], misalignment, activates;
} likeness;

typedef struct berth_gpu_finding {
    struct berth_gpu_finding *next;
    likeness of;
    berth_gpu_verdict verdict;
} finding;

typedef struct berth_gpu_plain_filter {
    struct berth_gpu_plain_filter *next;
    const void *packed;
    berth_memory *memory;
} plain_filter;

static likeness likeness_of(const berth_step *step) {
    const berth_tensor *image = &step->inputs[BERTH_CONVOLVE_IMAGE];
    likeness like = {
        .layer = {step->window, image->dims[0], image->dims[1], step->output.dims[1],
                  .may_round = berth_gpu_multiplies_halves(step),
                  .has_bias = step->inputs[BERTH_CONVOLVE_BIAS].buffer != NULL,
                  .has_addend = step->inputs[BERTH_CONVOLVE_ADDEND].buffer != NULL},
        .groups = step->inputs[BERTH_CONVOLVE_FILTER].dims[BERTH_FILTER_GROUP],
        .misalignment = image->offset % 4,
        .activates = step->activation.kind != BERTH_IDENTITY,
    };
    for (int axis = 0; axis < 4; axis++)
        like.strides[axis] = image->dims[axis] > 1 ? image->strides[axis] : 0;
    return like;
}

static bool suits_libraries(const likeness *like) {
    const berth_gpu_layer *layer = &like->layer;
    int64_t line = layer->channels * layer->window.x.input;
    const int64_t dense[] = {line * layer->window.y.input, 1, line, layer->channels};
    const int64_t dims[] = {layer->batch, layer->channels, layer->window.y.input,
                            layer->window.x.input};
    for (int axis = 0; axis < 4; axis++)
        if (dims[axis] > 1 && like->strides[axis] != dense[axis])
            return false;
    return like->groups == 1 && like->misalignment == 0;
}

static const finding *recall(const berth_gpu_tuner *tuner, const likeness *like) {
    const finding *known = tuner->findings;
    while (known && memcmp(&known->of, like, sizeof *like) != 0)
        known = known->next;
    return known;
}

/* Libraries load and allocate as they please, and a trial waits for the GPU. */
static const finding *measure(berth_gpu_tuner *tuner, const berth_gpu_launch *launch,
                              const likeness *like) {
    finding *made = malloc(sizeof *made);
    berth_status status = BERTH_FAILED;
    if (made && berth_gpu_begin_calm(tuner->gpu)) {
        *made = (finding){tuner->findings, *like};
        status = berth_gpu_contest(tuner->gpu, tuner->target, launch,
                                   tuner->libraries && suits_libraries(like) ? &like->layer : NULL,
                                   &made->verdict);
        berth_gpu_end_calm(tuner->gpu);
    }
    if (status == BERTH_OK)
        return tuner->findings = made;
    free(made);
    return NULL;
}

typedef struct unpacking {
    const berth_gpu_launch *launch;
    void *to;
} unpacking;

static berth_status issue_unpacking(berth_gpu_queue *queue, void *payload) {
    const unpacking *self = payload;
    return berth_gpu_convert_filter(queue, self->launch, berth_gpu_kernel_unpack,
                                    self->launch->packed, self->to);
}

/* The model's own filter is long gone. NULL if there is no memory for it. */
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

static void follow(berth_gpu_tuner *tuner, const berth_gpu_verdict *verdict,
                   berth_gpu_launch *launch) {
    (void)berth_gpu_product_cut(tuner->target, launch, verdict->cut);
    launch->notes = verdict->notes;
    launch->plain_filter = verdict->call ? plain_filter_of(tuner, launch) : NULL;
    if (!launch->plain_filter)
        return;
    launch->call = verdict->call;
    if (launch->partial_bytes < verdict->call->workspace_bytes)
        launch->partial_bytes = verdict->call->workspace_bytes;
}

static bool is_measurable(const berth_gpu_launch *launch) {
    return berth_gpu_is_product(launch) && launch->packed && berth_gpu_trial_is_worthwhile(launch);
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
    const finding *latest = tuner->findings;
    for (berth_gpu_launch *launch = launches; launch < launches + count; launch++) {
        if (!is_measurable(launch))
            continue;
        likeness like = likeness_of(launch->step);
        const finding *found = recall(tuner, &like);
        if (!found && tuner->measured_plans < MOST_MEASURED_PLANS)
            found = measure(tuner, launch, &like);
        if (found)
            follow(tuner, &found->verdict, launch);
    }
    tuner->measured_plans += tuner->findings != latest;
    pthread_mutex_unlock(&tuner->lock);
    return true;
}

void berth_gpu_tuner_release(berth_gpu_tuner *tuner) {
    for (finding *first; (first = tuner->findings); free(first)) {
        tuner->findings = first->next;
        berth_gpu_call_destroy(first->verdict.call);
    }
    for (plain_filter *first; (first = tuner->filters); free(first)) {
        tuner->filters = first->next;
        berth_memory_release(first->memory);
    }
    pthread_mutex_destroy(&tuner->lock);
}

#include "ops/gpu/contest.h"

#include "ops/gpu/trial.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

/* Less than this is noise. A library also costs a second copy of the filter. */
#define KERNEL_MARGIN 0.98F
#define LIBRARY_MARGIN 0.95F
/* Cuts that are guessed to take this much longer than the first are not tried. */
#define HOPELESS 3

typedef struct contest {
    berth_gpu_target target;
    berth_gpu_launch launch;
    const berth_gpu_layer *layer;
    berth_gpu_verdict *verdict;
    berth_gpu_trial trial;
    double most_cycles;
    float microseconds; /* the best so far */
} contest;

#define NOTE(verdict, ...)                                      \
    (void)snprintf((verdict)->notes + strlen((verdict)->notes), \
                   sizeof(verdict)->notes - strlen((verdict)->notes), __VA_ARGS__)

static berth_status try_cut(contest *self, berth_gpu_cut cut) {
    if (memcmp(&cut, &self->verdict->cut, sizeof cut) == 0 ||
        berth_gpu_product_cut(self->target, &self->launch, cut) > self->most_cycles)
        return BERTH_OK;
    float microseconds = 0;
    BERTH_TRY(berth_gpu_trial_time(&self->trial, &self->launch, &microseconds));
    if (microseconds < KERNEL_MARGIN * self->microseconds) {
        self->microseconds = microseconds;
        self->verdict->cut = cut;
    }
    return BERTH_OK;
}

/* First each shape of block, and then the winner's slices. */
static berth_status try_cuts(contest *self) {
    static const uint32_t slices[] = {1, 2, 3, 4, 6, 8, 12, 16};
    for (uint32_t columns = 0; columns <= BERTH_GPU_WARP_BITS; columns++)
        for (uint32_t rows = 0; columns + rows <= BERTH_GPU_WARP_BITS; rows++) {
            berth_gpu_cut cut = {columns, rows};
            (void)berth_gpu_product_guess_slices(self->target, &self->launch, &cut);
            BERTH_TRY(try_cut(self, cut));
        }
    berth_gpu_cut cut = self->verdict->cut;
    for (size_t i = 0; i < BERTH_COUNT_OF(slices); i++) {
        cut.slices = slices[i];
        BERTH_TRY(try_cut(self, cut));
    }
    return BERTH_OK;
}

/* For `exact` this shuts out TF32, whatever the library was told. */
static berth_status time_call(contest *self, float *microseconds) {
    double tolerance = self->layer->may_round ? 2e-3 : 1e-5;
    double error = 0;
    BERTH_TRY(berth_gpu_trial_time(&self->trial, &self->launch, microseconds));
    BERTH_TRY(berth_gpu_trial_compare(&self->trial, &error));
    return error <= tolerance ? BERTH_OK : BERTH_FAIL(BERTH_FAILED, "off by %.1e", error);
}

static void try_library(contest *self, const berth_gpu_library *library) {
    berth_gpu_verdict *verdict = self->verdict;
    float best = INFINITY;
    char first_failure[64] = "";
    for (int way = 0; way < library->ways; way++) {
        berth_gpu_call *call = NULL;
        float microseconds = 0;
        berth_status status =
            berth_gpu_call_create(self->trial.queue->gpu, library, way, self->layer, &call);
        self->launch.call = call;
        if (status == BERTH_OK)
            status = time_call(self, &microseconds);
        if (status != BERTH_OK && !*first_failure)
            (void)snprintf(first_failure, sizeof first_failure, "%s", berth_last_error());
        if (status == BERTH_OK && microseconds < fminf(best, LIBRARY_MARGIN * self->microseconds)) {
            berth_gpu_call *beaten = verdict->call;
            verdict->call = call;
            call = beaten;
        }
        best = status == BERTH_OK ? fminf(best, microseconds) : best;
        berth_gpu_call_destroy(call);
    }
    if (best < INFINITY)
        NOTE(verdict, "; %s %.1f", library->name, best);
    else
        NOTE(verdict, "; %s failed: %s", library->name, first_failure);
}

static berth_status compete(contest *self, berth_gpu_queue *queue) {
    /* Their layers do not overlap. */
    static const berth_gpu_library *const libraries[] = {&berth_cublas, &berth_cudnn};
    /* No library can gain much on a kernel that is this short, and loading one takes seconds. */
    enum { SHORT_MICROSECONDS = 4 };
    BERTH_TRY(berth_gpu_trial_open(&self->trial, queue, &self->launch));
    BERTH_TRY(berth_gpu_trial_time(&self->trial, &self->launch, &self->microseconds));
    NOTE(self->verdict, "guess %.1f", self->microseconds);
    BERTH_TRY(try_cuts(self));
    NOTE(self->verdict, "; kernel %.1f", self->microseconds);
    (void)berth_gpu_product_cut(self->target, &self->launch, self->verdict->cut);
    for (size_t i = 0; i < BERTH_COUNT_OF(libraries); i++)
        if (self->layer && self->microseconds > SHORT_MICROSECONDS &&
            libraries[i]->suits(self->layer))
            try_library(self, libraries[i]);
    return BERTH_OK;
}

static berth_status issue_contest(berth_gpu_queue *queue, void *payload) {
    contest *self = *(contest **)payload;
    berth_status status = compete(self, queue);
    berth_gpu_trial_close(&self->trial);
    return status;
}

berth_status berth_gpu_contest(berth_gpu *gpu, berth_gpu_target target,
                               const berth_gpu_launch *launch, const berth_gpu_layer *layer,
                               berth_gpu_verdict *verdict) {
    static const berth_gpu_work work = {.issue = issue_contest};
    const berth_gpu_product *product = &launch->argument.product;
    *verdict =
        (berth_gpu_verdict){{product->column_bits, product->row_bits, product->slices.value}};
    contest self = {target, *launch, layer, verdict};
    self.most_cycles = HOPELESS * berth_gpu_product_cut(target, &self.launch, verdict->cut);
    berth_status status =
        berth_gpu_submit(gpu, NULL, &work, &(contest *){&self}, sizeof(contest *));
    if (status != BERTH_OK) {
        berth_gpu_call_destroy(verdict->call);
        verdict->call = NULL;
    }
    return status;
}

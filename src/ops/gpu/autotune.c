#include "ops/gpu/autotune.h"

#include "ops/gpu/benchmark.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

/* Less than this is noise. A library also costs a second copy of the filter. */
#define KERNEL_MARGIN 0.98F
#define LIBRARY_MARGIN 0.95F
/* Cuts that are guessed to take this much longer than the first are not tried. */
#define HOPELESS 3

typedef struct autotune {
    berth_gpu_target target;
    berth_gpu_launch launch;
    const berth_gpu_layer *layer;
    berth_gpu_choice *choice;
    berth_gpu_benchmark benchmark;
    double most_cycles;
    float microseconds; /* the best so far */
} autotune;

#define NOTE(choice, ...)                                     \
    (void)snprintf((choice)->notes + strlen((choice)->notes), \
                   sizeof(choice)->notes - strlen((choice)->notes), __VA_ARGS__)

static berth_status try_cut(autotune *self, berth_gpu_cut cut) {
    if (memcmp(&cut, &self->choice->cut, sizeof cut) == 0 ||
        berth_gpu_product_cut(self->target, &self->launch, cut) > self->most_cycles)
        return BERTH_OK;
    float microseconds = 0;
    BERTH_TRY(berth_gpu_benchmark_time(&self->benchmark, &self->launch, &microseconds));
    if (microseconds < KERNEL_MARGIN * self->microseconds) {
        self->microseconds = microseconds;
        self->choice->cut = cut;
    }
    return BERTH_OK;
}

/* First each shape of block, and then the winner's slices. */
static berth_status try_cuts(autotune *self) {
    static const uint32_t slices[] = {1, 2, 3, 4, 6, 8, 12, 16};
    for (uint32_t columns = 0; columns <= BERTH_GPU_WARP_BITS; columns++)
        for (uint32_t rows = 0; columns + rows <= BERTH_GPU_WARP_BITS; rows++) {
            berth_gpu_cut cut = {columns, rows};
            (void)berth_gpu_product_guess_slices(self->target, &self->launch, &cut);
            BERTH_TRY(try_cut(self, cut));
        }
    berth_gpu_cut cut = self->choice->cut;
    for (size_t i = 0; i < BERTH_COUNT_OF(slices); i++) {
        cut.slices = slices[i];
        BERTH_TRY(try_cut(self, cut));
    }
    return BERTH_OK;
}

/* For `exact` this shuts out TF32, whatever the library was told. */
static berth_status time_call(autotune *self, float *microseconds) {
    double tolerance = self->layer->may_round ? 2e-3 : 1e-5;
    double error = 0;
    BERTH_TRY(berth_gpu_benchmark_time(&self->benchmark, &self->launch, microseconds));
    BERTH_TRY(berth_gpu_benchmark_compare(&self->benchmark, &error));
    return error <= tolerance ? BERTH_OK : BERTH_FAIL(BERTH_FAILED, "off by %.1e", error);
}

static void try_library(autotune *self, const berth_gpu_library *library) {
    berth_gpu_choice *choice = self->choice;
    float best = INFINITY;
    char first_failure[64] = "";
    for (int way = 0; way < library->ways; way++) {
        berth_gpu_call *call = NULL;
        float microseconds = 0;
        berth_status status =
            berth_gpu_call_create(self->benchmark.queue->gpu, library, way, self->layer, &call);
        self->launch.call = call;
        if (status == BERTH_OK)
            status = time_call(self, &microseconds);
        if (status != BERTH_OK && !*first_failure)
            (void)snprintf(first_failure, sizeof first_failure, "%s", berth_last_error());
        if (status == BERTH_OK && microseconds < fminf(best, LIBRARY_MARGIN * self->microseconds)) {
            berth_gpu_call *beaten = choice->call;
            choice->call = call;
            call = beaten;
        }
        best = status == BERTH_OK ? fminf(best, microseconds) : best;
        berth_gpu_call_destroy(call);
    }
    if (best < INFINITY)
        NOTE(choice, "; %s %.1f", library->name, best);
    else
        NOTE(choice, "; %s failed: %s", library->name, first_failure);
}

static berth_status compete(autotune *self, berth_gpu_queue *queue) {
    /* Their layers do not overlap. */
    static const berth_gpu_library *const libraries[] = {&berth_cublas, &berth_cudnn};
    /* No library can gain much on a kernel that is this short, and loading one takes seconds. */
    enum { SHORT_MICROSECONDS = 4 };
    BERTH_TRY(berth_gpu_benchmark_open(&self->benchmark, queue, &self->launch));
    BERTH_TRY(berth_gpu_benchmark_time(&self->benchmark, &self->launch, &self->microseconds));
    NOTE(self->choice, "guess %.1f", self->microseconds);
    BERTH_TRY(try_cuts(self));
    NOTE(self->choice, "; kernel %.1f", self->microseconds);
    (void)berth_gpu_product_cut(self->target, &self->launch, self->choice->cut);
    for (size_t i = 0; i < BERTH_COUNT_OF(libraries); i++)
        if (self->layer && self->microseconds > SHORT_MICROSECONDS &&
            libraries[i]->suits(self->layer))
            try_library(self, libraries[i]);
    return BERTH_OK;
}

static berth_status issue_autotune(berth_gpu_queue *queue, void *payload) {
    autotune *self = *(autotune **)payload;
    berth_status status = compete(self, queue);
    berth_gpu_benchmark_close(&self->benchmark);
    return status;
}

berth_status berth_gpu_autotune(berth_gpu *gpu, berth_gpu_target target,
                                const berth_gpu_launch *launch, const berth_gpu_layer *layer,
                                berth_gpu_choice *choice) {
    static const berth_gpu_work work = {.issue = issue_autotune};
    const berth_gpu_product *product = &launch->argument.product;
    *choice = (berth_gpu_choice){{product->column_bits, product->row_bits, product->slices.value}};
    autotune self = {target, *launch, layer, choice};
    self.most_cycles = HOPELESS * berth_gpu_product_cut(target, &self.launch, choice->cut);
    berth_status status =
        berth_gpu_submit(gpu, NULL, &work, &(autotune *){&self}, sizeof(autotune *));
    if (status != BERTH_OK) {
        berth_gpu_call_destroy(choice->call);
        choice->call = NULL;
    }
    return status;
}

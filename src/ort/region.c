#include "ort/region.h"

#include "ort/allocator.h"
#include "ort/graph.h"
#include "ort/host_imports.h"
#include "ort/offer.h"
#include "ort/outcome.h"
#include "ort/overlap.h"
#include "ort/stream.h"
#include "ort/terminate.h"
#include "ort/transfer.h"
#include "ort/view.h"
#include "os/file.h"

#include <stdlib.h>
#include <string.h>

/* A region with more inputs and outputs than this gathers them on the heap. */
enum { USUAL_OPERANDS = 256 };

typedef struct region {
    OrtNodeComputeInfo base;
    berth_ort_ep *ep;
    berth_program *program;
    size_t inputs, outputs;
    size_t packed_input;
    /* For each output, its name if it is a result of the model that no other node reads. */
    char **final_names;
    bool of_model[]; /* for each input and then each output: whether it is the model's too */
} region;

/* One run of a plan. Its memories follow it and then their addresses, the inputs first, so that a
 * stream can copy it all in one piece. */
typedef struct job {
    berth_plan *plan;
    berth_ort_workers *workers;
    size_t inputs, operands;
    berth_ort_buffer copies; /* of the inputs that it would overwrite too early */
} job;

#define JOB_SIZE(operands) (sizeof(job) + (operands) * (sizeof(berth_memory_use) + sizeof(void *)))
/* While it is being gathered, the inputs' shapes follow too. */
#define GATHERING_SIZE(operands) (JOB_SIZE(operands) + (operands) * sizeof(berth_operand))

static berth_memory_use *uses_of(job *work) {
    return (berth_memory_use *)(work + 1);
}

static void **addresses_of(job *work) {
    return (void **)(uses_of(work) + work->operands);
}

static berth_operand *shapes_of(job *work) {
    return (berth_operand *)(addresses_of(work) + work->operands);
}

static void set_operand(job *work, size_t index, void *address, size_t size) {
    berth_memory_release(uses_of(work)[index].memory);
    addresses_of(work)[index] = address;
    uses_of(work)[index] =
        berth_memory_use_of(berth_memory_find(address), address, size, index >= work->inputs);
}

static void release_job(job *work) {
    berth_memory_uses_release(uses_of(work), work->operands);
    berth_plan_release(work->plan);
}

static OrtStatus *gather_inputs(const region *self, job *work, const OrtKernelContext *context) {
    for (size_t i = 0; i < work->inputs; i++) {
        const OrtValue *tensor = NULL;
        const void *data = NULL;
        berth_ort_shape shape;
        BERTH_ORT_TRY(
            berth_ort->KernelContext_GetInput(context, i + (i >= self->packed_input), &tensor));
        BERTH_ORT_TRY(berth_ort_shape_of(tensor, &shape));
        BERTH_ORT_TRY(berth_ort->GetTensorData(tensor, &data));
        size_t size = 0;
        BERTH_ORT_TRY(berth_ort->GetTensorSizeInBytes(tensor, &size));
        if (self->of_model[i])
            BERTH_ORT_TRY(berth_ort_status(
                BERTH_IN_CONTEXT(berth_ort_overlap_read(self->ep, &data, size), "input '%s'",
                                 berth_program_edge_name(self->program, i))));
        shapes_of(work)[i] = (berth_operand){shape.rank, shape.dims, data};
        set_operand(work, i, (void *)data, size);
    }
    return NULL;
}

static OrtStatus *gather_outputs(const region *self, job *work, OrtKernelContext *context,
                                 berth_ort_stream *stream) {
    for (size_t i = 0; i < self->outputs; i++) {
        berth_operand shape = berth_plan_output(work->plan, i);
        OrtValue *tensor = NULL;
        void *data = NULL;
        BERTH_ORT_TRY(
            berth_ort->KernelContext_GetOutput(context, i, shape.dims, shape.rank, &tensor));
        BERTH_ORT_TRY(berth_ort->GetTensorMutableData(tensor, &data));
        BERTH_ORT_TRY(berth_ort_offer_take(self->final_names[i], tensor, &data));
        size_t size = berth_plan_edge_bytes(work->plan, work->inputs + i);
        if (self->of_model[work->inputs + i])
            BERTH_ORT_TRY(berth_ort_overlap_write(self->ep, context, stream,
                                                  self->final_names[i] != NULL, &data, size));
        set_operand(work, work->inputs + i, data, size);
        const berth_memory *memory = uses_of(work)[work->inputs + i].memory;
        if (memory)
            BERTH_ORT_TRY(berth_ort_status(berth_memory_check_writable(memory)));
    }
    return NULL;
}

/* An input's size if an output would overwrite it while it is still read, and else 0. */
static size_t bytes_at_risk(job *work, size_t input) {
    void **addresses = addresses_of(work);
    const berth_memory_use *uses = uses_of(work);
    for (size_t edge = work->inputs; edge < work->operands; edge++) {
        if (uses[input].start >= uses[edge].end || uses[edge].start >= uses[input].end)
            continue;
        size_t size = berth_plan_edge_bytes(work->plan, input);
        if (berth_ort_overlap(addresses[input], size, addresses[edge],
                              berth_plan_edge_bytes(work->plan, edge)) &&
            berth_plan_reads_while_writing(work->plan, input, edge - work->inputs))
            return size;
    }
    return 0;
}

static OrtStatus *copy_inputs_at_risk(const region *self, job *work,
                                      const OrtKernelContext *context, berth_ort_stream *stream) {
    enum { ALIGNMENT = 256 };
    int64_t total = 0;
    for (size_t i = 0; i < work->inputs; i++)
        total += berth_round_up((int64_t)bytes_at_risk(work, i), ALIGNMENT);
    if (total == 0)
        return NULL;
    berth_ort_factory *factory = self->ep->factory;
    BERTH_ORT_TRY(berth_ort_buffer_allocate(factory, context, (size_t)total, &work->copies));
    char *copy = work->copies.data;
    for (size_t i = 0; i < work->inputs; i++) {
        size_t size = bytes_at_risk(work, i);
        if (size == 0)
            continue;
        BERTH_ORT_TRY(berth_ort_status(
            berth_ort_copy_within(factory, copy, addresses_of(work)[i], size, stream)));
        set_operand(work, i, copy, size);
        copy += berth_round_up((int64_t)size, ALIGNMENT);
    }
    return NULL;
}

static OrtStatus *gather(const region *self, job *work, OrtKernelContext *context,
                         berth_ort_stream *stream) {
    BERTH_ORT_TRY(gather_inputs(self, work, context));
    if (stream && berth_program_plans_from_values(self->program))
        for (size_t i = 0; i < work->inputs; i++)
            BERTH_ORT_TRY(berth_ort_status(
                berth_ort_order_copy(stream->factory, stream, uses_of(work)[i], false)));
    /* A run that only queues may be behind a wait that its own thread has yet to end. */
    const berth_device *device = self->ep->factory->device;
    bool may_block = device->backend->may_synchronize && self->ep->queueing_runs == 0 &&
                     device->backend->may_synchronize(device);
    BERTH_ORT_TRY(berth_ort_status(
        berth_program_plan(self->program, shapes_of(work), may_block, &work->plan)));
    BERTH_ORT_TRY(berth_ort_trim_note_arena(self->ep, context));
    berth_ort_allocate_for(stream);
    OrtStatus *status = gather_outputs(self, work, context, stream);
    if (!status)
        status = copy_inputs_at_risk(self, work, context, stream);
    berth_ort_allocate_for(NULL);
    return status;
}

static berth_status execute(job *work, berth_run run) {
    run.inputs = (const void *const *)addresses_of(work);
    run.outputs = addresses_of(work) + work->inputs;
    size_t to_sync = !work->workers && berth_ort_host_imports_are_synced() ? 0 : work->operands;
    BERTH_TRY(berth_memory_uses_begin(uses_of(work), to_sync));
    berth_status status = work->workers ? berth_ort_workers_run(work->workers, work->plan, run)
                                        : berth_plan_run(work->plan, &run);
    berth_status ended = berth_memory_uses_end(uses_of(work), to_sync);
    if (status == BERTH_OK)
        berth_count_copy(berth_plan_copied_bytes(work->plan));
    return status == BERTH_OK ? ended : status;
}

static void parallel_for(void *context, void (*body)(void *argument, size_t i), void *argument,
                         size_t count) {
    /* It fails only for a NULL context. */
    berth_ort->ReleaseStatus(
        berth_ort->KernelContext_ParallelFor(context, body, count, 0, argument));
}

static void report_layer(void *logger, const berth_layer_report *layer) {
    berth_ort_log_layer(logger, layer);
    berth_ort_profile_layer(layer);
}

static OrtStatus *run_now(const region *self, job *work, OrtKernelContext *context) {
    const OrtLogger *logger = NULL;
    BERTH_ORT_TRY(berth_ort->KernelContext_GetLogger(context, &logger));
    OrtStatus *status = gather(self, work, context, NULL);
    berth_run run = {
        .threads = {parallel_for, context},
        .report = berth_ort_profile_is_on() || berth_ort_logs(logger, ORT_LOGGING_LEVEL_VERBOSE)
                      ? report_layer
                      : NULL,
        .stop = berth_ort_terminate_flag(),
        .listener = (void *)logger,
    };
    if (!status)
        status = berth_ort_status(execute(work, run));
    release_job(work);
    return status;
}

static void retire_queued(void *payload) {
    job *work = payload;
    release_job(work);
    berth_ort_workers_release(work->workers);
}

static berth_status run_queued(void *work, berth_status so_far) {
    berth_status status = so_far == BERTH_OK ? execute(work, (berth_run){0}) : so_far;
    retire_queued(work);
    return status;
}

static berth_status issue_queued(struct berth_gpu_queue *queue, void *work) {
    return execute(work, (berth_run){.queue = queue});
}

/* Takes the job, also on failure. */
static berth_status enqueue(job *work, berth_ort_stream *stream) {
    bool joins = false;
    berth_ort_workers_retain(work->workers);
    berth_status status = berth_ort_stream_report(stream);
    if (status == BERTH_OK)
        status = berth_ort_order_before(stream, uses_of(work), work->operands, &joins);
    const berth_backend *backend = stream->factory->device->backend;
    if (status == BERTH_OK && backend->stream_issue) {
        static const berth_device_work by_driver = {issue_queued, retire_queued, false};
        BERTH_TRY(backend->stream_issue(stream->queue, &by_driver, work, JOB_SIZE(work->operands)));
        return berth_ort_order_after(stream, uses_of(work), work->operands, joins);
    }
    if (status == BERTH_OK)
        status = berth_stream_submit(stream->queue, run_queued, work, JOB_SIZE(work->operands));
    return status == BERTH_OK ? berth_ort_order_after(stream, uses_of(work), work->operands, joins)
                              : run_queued(work, status);
}

static OrtStatus *run_on_stream(const region *self, job *work, OrtKernelContext *context) {
    berth_ort_stream *stream = NULL;
    BERTH_ORT_TRY(berth_ort_stream_of_kernel(self->ep->factory, context, &stream));
    OrtStatus *status = gather(self, work, context, stream);
    if (status)
        release_job(work);
    else
        status = berth_ort_status(enqueue(work, stream));
    if (!status)
        berth_ort_outcome_reach(self->ep);
    return berth_ort_outcome_note(stream, status);
}

static OrtStatus *ORT_API_CALL compute(OrtNodeComputeInfo *base, void *state,
                                       OrtKernelContext *context) {
    (void)state;
    const region *self = (region *)base;
    size_t operands = self->inputs + self->outputs;
    union {
        job work;
        char bytes[GATHERING_SIZE(USUAL_OPERANDS)];
    } room;
    job *work = operands <= USUAL_OPERANDS ? &room.work : malloc(GATHERING_SIZE(operands));
    if (!work)
        return berth_ort_error(BERTH_NO_MEMORY());
    *work = (job){.workers = self->ep->workers, .inputs = self->inputs, .operands = operands};
    memset(uses_of(work), 0, operands * sizeof(berth_memory_use));
    OrtStatus *status = (work->workers ? run_on_stream : run_now)(self, work, context);
    berth_ort_buffer_free(work->copies);
    if (work != &room.work)
        free(work);
    return status;
}

static OrtStatus *ORT_API_CALL create_state(OrtNodeComputeInfo *base,
                                            OrtNodeComputeContext *context, void **state) {
    (void)context;
    berth_ort_ep *ep = ((region *)base)->ep;
    ep->region_count++;
    /* By now ONNX Runtime has freed the original weights, but the C library keeps their pages. */
    if (!atomic_exchange(&ep->heap_trimmed, true))
        berth_os_heap_trim();
    *state = NULL;
    return NULL;
}

static void ORT_API_CALL release_state(OrtNodeComputeInfo *base, void *state) {
    (void)base;
    (void)state;
}

static void log_weights(berth_ort_ep *ep, const berth_weight_stats *weights) {
    if (weights->packed_bytes || weights->found_bytes)
        berth_ort_log(ep->logger, ORT_LOGGING_LEVEL_INFO, "weights: %zu bytes packed, %zu found",
                      weights->packed_bytes, weights->found_bytes);
    if (!*weights->warning)
        return;
    /* Sharing that nobody asked for is missed quietly. */
    bool warn =
        *ep->options.program.weights.cache_dir && !atomic_exchange(&ep->warned_of_cache, true);
    berth_ort_log(ep->logger, warn ? ORT_LOGGING_LEVEL_WARNING : ORT_LOGGING_LEVEL_INFO,
                  "weights: some are shared less widely: %s", weights->warning);
}

/* Takes the program, also on failure. */
static region *wrap(berth_ort_ep *ep, berth_program *program, size_t packed_input) {
    log_weights(ep, berth_program_weights(program));
    size_t inputs = berth_program_input_count(program);
    size_t outputs = berth_program_output_count(program);
    region *self = malloc(sizeof *self + (inputs + outputs) * sizeof *self->of_model);
    char **final_names = calloc(outputs + 1, sizeof *final_names);
    if (!self || !final_names) {
        free(self);
        free(final_names);
        berth_program_release(program);
        return NULL;
    }
    *self = (region){
        .base = {BERTH_ORT_API_VERSION, create_state, compute, release_state},
        .ep = ep,
        .program = program,
        .inputs = inputs,
        .outputs = outputs,
        .packed_input = packed_input,
        .final_names = final_names,
    };
    for (size_t i = 0; i < inputs + outputs; i++)
        self->of_model[i] = berth_ort_results_mark(i < inputs ? &ep->inputs : &ep->results,
                                                   berth_program_edge_name(program, i));
    return self;
}

static OrtStatus *finish(region *self, OrtStatus *status, OrtNodeComputeInfo **result) {
    if (status)
        berth_ort_region_release(&self->base);
    else
        *result = &self->base;
    return status;
}

OrtStatus *berth_ort_region_create(berth_ort_ep *ep, const OrtGraph *graph,
                                   const OrtNode *fused_node, OrtNodeComputeInfo **result) {
    berth_program *program = NULL;
    BERTH_ORT_TRY(berth_ort_build_program(graph, fused_node, ep, &program));
    region *self = wrap(ep, program, SIZE_MAX);
    if (!self)
        return berth_ort_error(BERTH_NO_MEMORY());
    return finish(self,
                  berth_ort_results_name_final(&ep->results, graph, fused_node, self->final_names),
                  result);
}

OrtStatus *berth_ort_region_of_kernel(berth_ort_ep *ep, berth_program *program, size_t packed_input,
                                      const char *output_name, OrtNodeComputeInfo **result) {
    region *self = wrap(ep, program, packed_input);
    if (!self)
        return berth_ort_error(BERTH_NO_MEMORY());
    return finish(self,
                  berth_ort_results_name_if_final(&ep->results, output_name, 0, self->final_names),
                  result);
}

void berth_ort_region_release(OrtNodeComputeInfo *base) {
    region *self = (region *)base;
    if (!self)
        return;
    for (size_t i = 0; i < self->outputs; i++)
        free(self->final_names[i]);
    free(self->final_names);
    berth_program_release(self->program);
    free(self);
}

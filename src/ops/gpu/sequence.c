/* A graph is built node by node, and nothing is captured: while any stream is, in any mode, CUDA
 * fails another thread's synchronisation of the whole GPU. So a library's call is in no graph. */
#include "ops/gpu/sequence.h"

#include "ops/gpu/gemm.h"

static berth_status add_kernel(berth_gpu_sequence *sequence, berth_gpu_kernel kernel,
                               berth_gpu_grid grid, void *argument) {
    const berth_gpu_function *function = &sequence->queue->gpu->functions[kernel];
    if (!sequence->graph)
        return berth_gpu_function_launch(function, grid, argument, sequence->queue->native);
    return berth_gpu_function_add_node(function, grid, argument, sequence->graph, &sequence->last);
}

static bool is_aligned_for_library(const berth_gpu_operands *operands) {
    uintptr_t bits = (uintptr_t)operands->output;
    for (int i = 0; i < BERTH_GPU_INPUTS; i++)
        bits |= (uintptr_t)operands->inputs[i];
    return bits % BERTH_GPU_LIBRARY_ALIGNMENT == 0;
}

/* Its benchmark has loaded the kernels that this launches. */
static bool add_call(berth_gpu_sequence *sequence, const berth_gpu_launch *launch,
                     berth_gpu_operands operands) {
    operands.inputs[BERTH_CONVOLVE_FILTER] = launch->plain_filter;
    return !sequence->graph && is_aligned_for_library(&operands) &&
           berth_gpu_call_issue(launch->call, &operands, sequence->queue->native) == BERTH_OK;
}

static berth_status finish_call(berth_gpu_sequence *sequence, const berth_gpu_library *library,
                                const berth_gpu_product *product) {
    int64_t row_vec4s = berth_divide_up(product->columns, 4);
    berth_gpu_finish finish = {product->operands, (uint32_t)(product->rows * row_vec4s),
                               product->columns, berth_gpu_divisor_of(row_vec4s),
                               product->activation};
    const void **inputs = finish.operands.inputs;
    if (library->adds)
        inputs[BERTH_CONVOLVE_BIAS] = inputs[BERTH_CONVOLVE_ADDEND] = NULL;
    if (!inputs[BERTH_CONVOLVE_BIAS] && !inputs[BERTH_CONVOLVE_ADDEND] &&
        finish.activation.kind == BERTH_IDENTITY && !finish.operands.half_output)
        return BERTH_OK;
    int64_t blocks =
        berth_divide_up(finish.count, berth_gpu_kernel_desc_of(berth_gpu_kernel_finish)->threads);
    return add_kernel(sequence, berth_gpu_kernel_finish, (berth_gpu_grid){(uint32_t)blocks, 1},
                      &finish);
}

berth_status berth_gpu_sequence_add(berth_gpu_sequence *sequence, const berth_gpu_launch *launch,
                                    berth_gpu_argument *argument) {
    if (launch->call && add_call(sequence, launch, argument->operands))
        return finish_call(sequence, launch->call->library, &argument->product);
    sequence->fell_back |= launch->call != NULL;
    berth_gpu_grid grid = {launch->blocks, launch->cluster_blocks};
    if (!launch->gemm || launch->gemm->block.loading != BERTH_GPU_COPIED)
        return add_kernel(sequence, launch->kernel, grid, argument);
    berth_gpu_mapped_product mapped = {argument->product};
    BERTH_TRY(berth_gpu_map_product(sequence->queue->gpu, &launch->gemm->block, &mapped));
    return add_kernel(sequence, launch->kernel, grid, &mapped);
}

berth_status berth_gpu_sequence_build(berth_gpu_queue *queue, berth_gpu_filler *fill,
                                      const void *context, void **replay) {
    const berth_gpu *gpu = queue->gpu;
    berth_gpu_sequence sequence = {.queue = queue};
    BERTH_TRY(BERTH_GPU_CALL(gpu, graph_create, &sequence.graph, 0));
    berth_status status = fill(&sequence, context);
    if (status == BERTH_OK)
        status = BERTH_GPU_CALL(gpu, replay_create, replay, sequence.graph, 0);
    (void)gpu->driver->graph_destroy(sequence.graph);
    return status;
}

berth_status berth_gpu_stopwatch_start(berth_gpu_stopwatch *watch, berth_gpu_queue *queue) {
    for (int i = 0; i < 2; i++)
        if (!watch->events[i])
            BERTH_TRY(BERTH_GPU_CALL(queue->gpu, event_create, &watch->events[i], 0));
    return BERTH_GPU_CALL(queue->gpu, event_record, watch->events[0], queue->native);
}

berth_status berth_gpu_stopwatch_stop(berth_gpu_stopwatch *watch, berth_gpu_queue *queue,
                                      float *microseconds) {
    const berth_gpu *gpu = queue->gpu;
    float milliseconds = 0;
    BERTH_TRY(BERTH_GPU_CALL(gpu, event_record, watch->events[1], queue->native));
    BERTH_TRY(BERTH_GPU_CALL(gpu, event_wait, watch->events[1]));
    BERTH_TRY(
        BERTH_GPU_CALL(gpu, event_elapsed, &milliseconds, watch->events[0], watch->events[1]));
    *microseconds = milliseconds * 1000;
    return BERTH_OK;
}

void berth_gpu_stopwatch_release(berth_gpu_stopwatch *watch, const berth_gpu *gpu) {
    for (int i = 0; i < 2 && watch->events[i]; i++)
        (void)gpu->driver->event_destroy(watch->events[i]);
}

/* Making a plan, and running it. */
#include "ops/plan.h"

#include <stdlib.h>
#include <string.h>

size_t berth_step_copied_bytes(const berth_step *step) {
    bool at_edge = step->output.buffer->kind == BERTH_BUFFER_OUTPUT ||
                   step->inputs->buffer->kind == BERTH_BUFFER_INPUT;
    if (step->kind != BERTH_STEP_MAP || step->function.kind != BERTH_IDENTITY || !at_edge)
        return 0;
    return (size_t)berth_tensor_count(&step->output) * berth_element_bytes(step->output.type);
}

static berth_status build(berth_plan *plan, const berth_operand *inputs) {
    const berth_program *program = plan->program;
    berth_schedule *schedule = &plan->schedule;
    berth_schedule_options options = {program->fusion, program->engine->band_bytes,
                                      program->engine->planes, berth_step_evaluate};
    BERTH_TRY(berth_schedule_build(program->graph, inputs, &options, schedule));
    for (const berth_step *step = schedule->steps; step; step = step->next)
        plan->copied_bytes += berth_step_copied_bytes(step);
    return program->engine->prepare(plan);
}

berth_status berth_plan_create(berth_program *program, const berth_operand *inputs, bool may_block,
                               berth_plan **plan) {
    berth_plan *made = malloc(sizeof *made);
    if (!made)
        return BERTH_NO_MEMORY();
    *made = (berth_plan){.references = 1, .program = program, .may_block = may_block};
    berth_status status = build(made, inputs);
    if (status == BERTH_OK)
        *plan = made;
    else
        berth_plan_drop(made);
    return status;
}

void berth_plan_drop(berth_plan *plan) {
    if (!plan || atomic_fetch_sub(&plan->references, 1) > 1)
        return;
    if (plan->state)
        plan->program->engine->discard(plan);
    berth_pool_free(&plan->schedule.pool);
    free(plan);
}

bool berth_plan_suits(const berth_plan *plan, const berth_operand *inputs) {
    for (size_t i = 0; i < plan->program->graph->input_count; i++) {
        const berth_tensor *planned = &plan->schedule.inputs[i];
        if (inputs[i].rank != (size_t)planned->rank)
            return false;
        for (int axis = 0; axis < planned->rank; axis++)
            if (inputs[i].dims[axis] != planned->dims[axis])
                return false;
        const berth_buffer *buffer = planned->buffer;
        if (buffer->data && memcmp(buffer->data, inputs[i].data, buffer->bytes) != 0)
            return false;
    }
    return true;
}

berth_operand berth_plan_output(const berth_plan *plan, size_t index) {
    const berth_tensor *output = &plan->schedule.outputs[index];
    return (berth_operand){(size_t)output->rank, output->dims, NULL};
}

size_t berth_plan_copied_bytes(const berth_plan *plan) {
    return plan->copied_bytes;
}

/* An output may lie on an input, as in a frame that is changed in place, if nothing reads the input
 * from the moment that the output is first written. */
static berth_status check_overlaps(const berth_plan *plan, const berth_run *run) {
    const berth_graph *graph = plan->program->graph;
    for (size_t o = 0; o < graph->output_count; o++) {
        const berth_buffer *output = plan->schedule.outputs[o].buffer;
        uintptr_t start = (uintptr_t)run->outputs[o];
        for (size_t i = 0; i < graph->input_count && output->bytes; i++) {
            const berth_buffer *input = plan->schedule.inputs[i].buffer;
            uintptr_t other = (uintptr_t)run->inputs[i];
            if (input->bytes && start < other + input->bytes && other < start + output->bytes &&
                input->last_step >= output->first_step)
                return BERTH_FAIL(BERTH_INVALID_ARGUMENT,
                                  "output '%s' overlaps input '%s', which is still read while the "
                                  "output is written; give the output memory of its own",
                                  graph->outputs[o]->name, graph->inputs[i]->name);
        }
    }
    return BERTH_OK;
}

berth_status berth_plan_run(berth_plan *plan, const berth_run *run) {
    for (size_t o = 0; o < plan->program->graph->output_count; o++)
        if (!run->outputs[o] && plan->schedule.outputs[o].buffer->bytes)
            return BERTH_FAIL(BERTH_OUT_OF_MEMORY, "there was no memory for output '%s'",
                              plan->program->graph->outputs[o]->name);
    BERTH_TRY(check_overlaps(plan, run));
    return plan->program->engine->run(plan, run);
}

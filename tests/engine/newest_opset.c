/* Forms of operators that no release of ONNX Runtime loads yet, given straight to the engine. */
#include "graph/operator.h"
#include "ops/program.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>

#include <cmocka.h>

static const int64_t b_dims[] = {2, 3};
static const float b[] = {1, 10, 100, 2, 20, 200};

static void check_gemm(berth_operand a, int64_t transposed, berth_operand expected, size_t bytes) {
    berth_value values[] = {
        {.name = "a", .type = BERTH_F32, .rank = (int)a.rank},
        {.name = "b", .type = BERTH_F32, .rank = 2, .dims = {2, 3}, .constant = true, .data = b},
        {.name = "y", .type = BERTH_F32, .rank = BERTH_UNKNOWN, .is_output = true},
    };
    berth_value *edges[] = {&values[0], &values[1], &values[2]};
    berth_attribute attribute = {"transA", BERTH_ATTRIBUTE_INTS, 1, &transposed};
    berth_node node = {.name = "node",
                       .domain = "",
                       .type = "Gemm",
                       .version = 29,
                       .inputs = edges,
                       .input_count = 2,
                       .outputs = edges + 2,
                       .output_count = 1,
                       .attributes = &attribute,
                       .attribute_count = 1};
    assert_null(berth_node_resolve(&node));
    berth_graph *graph = malloc(sizeof *graph);
    assert_non_null(graph);
    *graph = (berth_graph){.values = values,
                           .value_count = 3,
                           .nodes = &node,
                           .node_count = 1,
                           .inputs = edges,
                           .input_count = 1,
                           .outputs = edges + 2,
                           .output_count = 1};

    berth_program *program = NULL;
    berth_plan *plan = NULL;
    berth_program_options options = {0};
    assert_int_equal(berth_workspaces_create(&options.workspaces), BERTH_OK);
    assert_int_equal(berth_program_create(graph, &options, &program), BERTH_OK);
    berth_workspaces_release(options.workspaces);
    assert_int_equal(berth_program_plan(program, &a, false, &plan), BERTH_OK);
    berth_operand shape = berth_plan_output(plan, 0);
    assert_int_equal(shape.rank, expected.rank);
    assert_memory_equal(shape.dims, expected.dims, shape.rank * sizeof *shape.dims);
    float y[12];
    berth_run run = {.inputs = &a.data, .outputs = &(void *){y}};
    assert_int_equal(berth_plan_run(plan, &run), BERTH_OK);
    assert_memory_equal(y, expected.data, bytes);
    berth_plan_release(plan);
    berth_program_release(program);
}

static void gemm_takes_a_vector_and_ignores_its_transposition(void **state) {
    (void)state;
    const float y[] = {11, 110, 1100};
    for (int transposed = 0; transposed < 2; transposed++)
        check_gemm((berth_operand){1, b_dims, (float[]){3, 4}}, transposed,
                   (berth_operand){1, b_dims + 1, y}, sizeof y);
}

static void gemm_takes_batches_and_transposes_their_last_axes(void **state) {
    (void)state;
    berth_operand a = {3, (int64_t[]){2, 2, 2}, (float[]){1, 2, 3, 4, 5, 6, 7, 8}};
    const float y[][12] = {{5, 50, 500, 11, 110, 1100, 17, 170, 1700, 23, 230, 2300},
                           {7, 70, 700, 10, 100, 1000, 19, 190, 1900, 22, 220, 2200}};
    for (int transposed = 0; transposed < 2; transposed++)
        check_gemm(a, transposed, (berth_operand){3, (int64_t[]){2, 2, 3}, y[transposed]},
                   sizeof *y);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(gemm_takes_a_vector_and_ignores_its_transposition),
        cmocka_unit_test(gemm_takes_batches_and_transposes_their_last_axes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

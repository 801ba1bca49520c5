/* ONNX Runtime's cache and ours both rely on a packer leaving no byte to chance. */
#include "graph/operator.h"
#include "ops/program.h"

#include <malloc.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

typedef struct layer {
    const char *type;
    int64_t group, side;
    int rank;
    int64_t dims[4];
} layer;

static const layer layers[] = {
    {"MatMul", 0, 0, 2, {1, 1}},
    {"MatMul", 0, 0, 2, {37, 71}},
    {"MatMul", 0, 0, 2, {803, 131}},
    {"Conv", 1, 20, 4, {13, 3, 5, 5}},
    {"Conv", 1, 7, 4, {67, 35, 3, 3}},
    {"Conv", 1, 28, 4, {131, 101, 3, 3}},
    {"Conv", 3, 20, 4, {201, 33, 1, 1}},
    {"Conv", 19, 20, 4, {19, 1, 3, 3}},
    {"ConvTranspose", 1, 20, 4, {35, 19, 2, 2}},
};

static berth_status pack_twice(void *compared, const berth_weight *weight) {
    void *packed[2];
    for (int i = 0; i < 2; i++) {
        mallopt(M_PERTURB, 1 + i); /* the packer's own scratch starts out different too */
        packed[i] = malloc(weight->packed_bytes);
        assert_non_null(packed[i]);
        memset(packed[i], i ? 0xff : 0, weight->packed_bytes);
        assert_int_equal(berth_weight_pack(weight, packed[i]), BERTH_OK);
    }
    assert_int_equal(memcmp(packed[0], packed[1], weight->packed_bytes), 0);
    free(packed[0]);
    free(packed[1]);
    ++*(int *)compared;
    return BERTH_OK;
}

static void check(const layer *spec, berth_cpu_features features, berth_precision precision) {
    berth_value values[] = {
        {"x", BERTH_F32, .rank = BERTH_UNKNOWN},
        {"w", BERTH_F32, spec->rank, .constant = true},
        {"y", BERTH_F32, spec->rank, {1, 1, spec->side, spec->side}, .is_output = true},
    };
    memcpy(values[1].dims, spec->dims, sizeof spec->dims);
    size_t count = (size_t)berth_value_count(&values[1]);
    float *weights = malloc(count * sizeof *weights);
    assert_non_null(weights);
    for (size_t i = 0; i < count; i++)
        weights[i] = ((float)(i % 23) - 11.5F) / 7;
    values[1].data = weights;

    berth_value *edges[] = {&values[0], &values[1], &values[2]};
    berth_attribute group = {"group", BERTH_ATTRIBUTE_INTS, 1, &spec->group};
    berth_node node = {
        .name = "layer",
        .domain = "",
        .type = spec->type,
        .version = 13,
        .inputs = edges,
        .input_count = 2,
        .outputs = edges + 2,
        .output_count = 1,
        .attributes = &group,
        .attribute_count = spec->group > 0,
    };
    assert_null(berth_node_resolve(&node));
    berth_graph *graph = malloc(sizeof *graph);
    assert_non_null(graph);
    *graph = (berth_graph){
        .values = values,
        .value_count = 3,
        .nodes = &node,
        .node_count = 1,
        .inputs = edges,
        .input_count = 1,
        .outputs = edges + 2,
        .output_count = 1,
    };

    int compared = 0;
    berth_program_options options = {.precision = precision,
                                     .cpu_features = features,
                                     .weights = {.keep = pack_twice, .keeper = &compared}};
    berth_program *program = NULL;
    assert_int_equal(berth_program_create(graph, &options, &program), BERTH_OK);
    assert_int_equal(compared, 1);
    berth_program_release(program);
    free(weights);
}

static void odd_sizes_pack_to_the_same_bytes_over_zeros_and_ones(void **state) {
    (void)state;
    for (size_t i = 0; i < sizeof layers / sizeof *layers; i++)
        for (const berth_gemm_config *const *gemm = berth_gemm_configs; *gemm; gemm++) {
            check(&layers[i], (*gemm)->features, BERTH_PRECISION_EXACT);
            check(&layers[i], (*gemm)->features, BERTH_PRECISION_FAST);
        }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(odd_sizes_pack_to_the_same_bytes_over_zeros_and_ones),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

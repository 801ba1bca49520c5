#include "ops/cpu/image.h"

/* The multiply-adds below which a product is not worth handing to another thread. */
enum { LEAST_TASK_WORK = 256 << 10 };

berth_feature_map berth_input_image(const berth_job *job, const berth_worker *worker, int64_t image,
                                    int64_t group, int64_t groups) {
    const berth_tensor *x = job->step->inputs;
    int64_t channels = job->step->outputs->dims[1] / groups;
    if (job->step->kind == BERTH_STEP_CONVOLVE)
        channels = x->dims[1] / groups;
    /* An overlap's input has an axis for the groups. */
    int64_t group_stride = x->strides[1] * (x->rank == 4 ? channels : 1);
    const uint8_t *bytes = berth_worker_address(worker, x);
    bytes += (image * x->strides[0] + group * group_stride) * (int64_t)berth_element_bytes(x->type);
    return (berth_feature_map){{.bytes = bytes},
                               channels,
                               x->strides[x->rank - 2],
                               x->strides[x->rank - 1],
                               x->strides[x->rank - 3]};
}

berth_epilogue berth_epilogue_at(const berth_job *job, const berth_worker *worker, int64_t offset,
                                 int64_t channel) {
    const berth_step *step = job->step;
    const float *bias = berth_worker_address(worker, berth_step_input(step, BERTH_CONVOLVE_BIAS));
    const float *addend =
        berth_worker_address(worker, berth_step_input(step, BERTH_CONVOLVE_ADDEND));
    return (berth_epilogue){bias ? bias + channel : NULL, addend ? addend + offset : NULL,
                            step->activation};
}

berth_integer_terms berth_integer_terms_at(const berth_step *step, const berth_worker *worker,
                                           int64_t channel) {
    const berth_tensor *scale = &step->inputs[BERTH_CONVOLVE_SCALE];
    berth_integer_terms terms = {
        .a_zero_point = (int32_t)berth_worker_affine(worker, step->inputs).zero_point,
        .scales = berth_worker_address(worker, scale),
        .scale_per_column = scale->buffer && berth_tensor_distinct_count(scale) > 1,
        .c_type = step->outputs->type,
    };
    if (terms.scale_per_column)
        terms.scales += channel;
    if (step->outputs->quantization)
        terms.c_affine = berth_worker_affine(worker, step->outputs);
    return terms;
}

const void *berth_packed_weights(const berth_job *job, const berth_worker *worker) {
    const berth_packed_filter *packed = job->step->node->packed;
    return packed ? packed->data : worker->shared + job->shared_offset;
}

const float *berth_group_balance(const berth_job *job, int64_t group) {
    const berth_tensor *filter = &job->step->inputs[BERTH_CONVOLVE_FILTER];
    const float *balance = job->step->node->numerics.balance;
    return balance ? balance + group * berth_tensor_span(filter, BERTH_FILTER_Y, BERTH_FILTER_RANK)
                   : NULL;
}

static bool is_flat_band(const berth_job *job, int64_t total, int64_t width) {
    return job->step->whole && total / width < width / 2;
}

berth_split berth_split_lines(const berth_job *job, int64_t total, int64_t width, int64_t unit,
                              int64_t most) {
    berth_split split = berth_split_of(width, unit, most);
    split.lines = total / width;
    split.parts *= split.lines;
    split.downwards = is_flat_band(job, total, width);
    return split;
}

berth_split berth_split_image(const berth_job *job, int64_t total, int64_t width, int64_t unit,
                              int64_t most) {
    return is_flat_band(job, total, width) && width > most
               ? berth_split_lines(job, total, width, unit, most)
               : berth_split_of(total, unit, most);
}

berth_product_part berth_product_part_of(const berth_job *job, berth_worker *worker, int64_t task) {
    int64_t source = task / job->columns.parts;
    return (berth_product_part){
        .rows = berth_split_part(&job->rows, source / job->packing.groups),
        .columns = berth_split_part(&job->columns, task % job->columns.parts),
        .group = source % job->packing.groups,
        .rows_ready = berth_worker_holds(worker, source),
    };
}

void berth_product_split_columns(berth_job *job) {
    const berth_packing *packing = &job->packing;
    int64_t column_work = job->rows.largest * packing->depth;
    job->columns =
        berth_split_of(packing->columns, BERTH_GEMM_COLUMNS, LEAST_TASK_WORK / column_work);
    job->tasks = job->rows.parts * packing->groups * job->columns.parts;
}

/* Convolution and pooling of images that lie plane by plane. */
#include "ops/cpu/image.h"

static int64_t group_count(const berth_job *job) {
    return job->step->kind == BERTH_STEP_POOL ? job->step->outputs->dims[1] : job->packing.groups;
}

/* Filters this narrow are one panel of floats, which can be read with strides. */
static berth_plane_filter packed_filter(const berth_job *job, const berth_worker *worker,
                                        int64_t group) {
    const berth_packing *packing = &job->packing;
    const berth_window *window = &job->step->window;
    const float *weights = berth_packed_weights(job, worker);
    const int64_t vector = packing->gemm->column_unit;
    if (packing->form == BERTH_FORM_DEPTHWISE) {
        int64_t lane = group % vector;
        return (berth_plane_filter){weights + (group - lane) * packing->depth + lane, 1,
                                    window->x.taps * vector, vector, 0};
    }
    int64_t strip = packing->depth / window->x.taps * vector;
    weights += berth_packing_chunk_offset(packing, group, 0) / (int64_t)sizeof(float);
    return (berth_plane_filter){weights, packing->columns, strip / window->y.taps, strip, vector};
}

static berth_status run_planes(const berth_job *job, berth_worker *worker, int64_t task) {
    const berth_step *step = job->step;
    const int64_t *strides = step->outputs->strides;
    const int64_t groups = group_count(job);
    const float share = 1 / (float)(step->window.y.taps * step->window.x.taps);
    berth_range range = berth_split_part(&job->rows, task / job->outer.parts % job->rows.parts);
    berth_range part = berth_split_part(&job->outer, task % job->outer.parts);
    int64_t image = task / (job->outer.parts * job->rows.parts);
    for (int64_t group = part.first; group < part.first + part.count; group++) {
        berth_plane_filter filter =
            step->kind == BERTH_STEP_POOL
                ? (berth_plane_filter){.weights = &share,
                                       .outputs = step->pooling != BERTH_POOL_MAX}
                : packed_filter(job, worker, group);
        int64_t channel = group * (step->outputs->dims[1] / groups);
        int64_t offset = image * strides[0] + channel * strides[1] + range.first;
        berth_pixels pixels = {&step->window,
                               berth_input_image(job, worker, image, group, groups),
                               range.first,
                               range.count,
                               {(float *)berth_worker_address(worker, step->outputs) + offset},
                               1};
        berth_epilogue epilogue = berth_epilogue_at(job, worker, offset, channel);
        worker->kernels->filter_planes(&pixels, strides[1], &filter, &epilogue);
    }
    return BERTH_OK;
}

void berth_prepare_planes(berth_job *job) {
    /* A multiple of the kernel's tiles. */
    enum { PART_OF_ROW = 12 * BERTH_WIDEST_VECTOR };
    const berth_step *step = job->step;
    const int64_t *dims = step->outputs->dims;
    int64_t work =
        step->window.y.taps * step->window.x.taps * (step->inputs->dims[1] / group_count(job));
    int64_t most = 8 * BERTH_TASK_ELEMENTS / work;
    job->rows = berth_split_of(dims[2] * dims[3], dims[2] == 1 ? PART_OF_ROW : dims[3], most);
    job->outer = berth_split_of(group_count(job), 1, most / job->rows.largest);
    job->tasks = dims[0] * job->rows.parts * job->outer.parts;
    job->work = (double)berth_tensor_count(step->outputs) * (double)work / 4;
    job->run = run_planes;
    berth_job_name(job, step->kind == BERTH_STEP_POOL ? "planar pool" : "planar filter");
}

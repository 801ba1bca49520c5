/* Runs a list of jobs on borrowed threads. */
#ifndef BERTH_OPS_CPU_SCHEDULER_H
#define BERTH_OPS_CPU_SCHEDULER_H

#include "ops/cpu/job.h"
#include "ops/program.h"

enum { BERTH_MOST_WORKERS = 128 };

typedef struct berth_job_list {
    const berth_job *jobs;
    size_t job_count;
    /* Worker i's scratch lies i strides past this one's. */
    berth_worker worker;
    size_t scratch_stride;
    berth_threads threads;
    const volatile bool *stop;
    size_t most_workers;
    /* How many threads are expected to come. Afterwards, how many did. */
    size_t workers;
    uint64_t *end_times; /* optional, one for each job */
} berth_job_list;

berth_status berth_scheduler_run(berth_job_list *list);

#endif

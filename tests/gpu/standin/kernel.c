/* Runs a block's threads as coroutines. A warp runs on until its next barrier before the next warp
 * starts, and blocks run from the last to the first, so code that lacks a barrier goes wrong. In a
 * cluster, each block runs on until the cluster's next barrier. */
#include "gpu/standin/kernel.h"
#include "gpu/standin/control.h"

#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

/* The caller must not assume that any register survives. */
#if __has_attribute(noipa)
#define OPAQUE __attribute__((noipa))
#else
#define OPAQUE __attribute__((noinline))
#endif

enum { LANES = BERTH_GPU_LANES, STACK_SIZE = 64 << 10 };
typedef enum pause { AT_EXCHANGE, AT_BARRIER, AT_CLUSTER_BARRIER, FINISHED } pause;

uint32_t running_thread, running_block, running_rank;
float half_values[1 << 16];

/* The builtins switch stacks in a few instructions, where swapcontext makes a system call. */
typedef void *resume_point[5];
static resume_point scheduler, threads[MOST_THREADS];
static pause pauses[MOST_THREADS];
static const kernel *running;
static const void *running_argument;
static uint32_t block_threads, running_slot; /* among the cluster's threads */
static bool voting, voted;
static uint64_t ticks;

extern const kernel __start_kernels[], __stop_kernels[];

const kernel *kernel_named(const char *name) {
    for (const kernel *each = __start_kernels; each != __stop_kernels; each++)
        if (strcmp(each->name, name) == 0)
            return each;
    return NULL;
}

uint64_t device_nanoseconds(void) {
    const char *picoseconds = getenv("STANDIN_TICK_PS");
    return ticks * (picoseconds ? strtoull(picoseconds, NULL, 10) : 1000000) / 1000;
}

static OPAQUE void jump(resume_point to) {
    __builtin_longjmp(to, 1);
}

static OPAQUE void yield(pause why) {
    pauses[running_slot] = why;
    if (!__builtin_setjmp(threads[running_slot]))
        jump(scheduler);
}

static void thread_main(void) {
    for (;;) {
        running->body(running_argument);
        yield(FINISHED);
    }
}

static OPAQUE void start_thread(void) {
    static char stacks[MOST_THREADS][STACK_SIZE];
    static ucontext_t context;
    getcontext(&context);
    context.uc_stack = (stack_t){.ss_sp = stacks[running_slot], .ss_size = STACK_SIZE};
    makecontext(&context, thread_main, 0);
    setcontext(&context);
}

static OPAQUE void resume(uint32_t thread) {
    running_thread = thread;
    running_slot = running_rank * block_threads + thread;
    ticks++;
    if (__builtin_setjmp(scheduler))
        return;
    if (threads[running_slot][1])
        jump(threads[running_slot]);
    start_thread();
}

/* What the lanes exchange now, and what they exchanged the time before. */
typedef struct exchange {
    _Alignas(16) float a[16][16], b[8][16], x[LANES];
    uint32_t words[LANES];
} exchange;
static exchange exchanges[2];
static unsigned turn;

static pause run_warp(uint32_t first) {
    const pause *lanes = pauses + running_rank * block_threads + first;
    do {
        turn ^= 1;
        for (uint32_t thread = first; thread < first + LANES; thread++)
            resume(thread);
        for (uint32_t lane = 0; lane < LANES; lane++)
            RULE(lanes[lane] == *lanes, "%s: the lanes of a warp part ways at a barrier",
                 running->name);
    } while (*lanes == AT_EXCHANGE);
    return *lanes;
}

static pause run_block(uint32_t first_block, uint32_t rank) {
    running_block = first_block + rank;
    running_rank = rank;
    pause reached = AT_BARRIER;
    while (reached == AT_BARRIER) {
        reached = run_warp(0);
        for (uint32_t first = LANES; first < block_threads; first += LANES)
            RULE(run_warp(first) == reached, "%s: only some warps reach a barrier", running->name);
        voted = voting;
        voting = false;
    }
    if (reached == FINISHED)
        end_block();
    return reached;
}

void kernel_run(const kernel *which, const standin_launch *shape, const void *argument,
                const void *const unfinished[2]) {
    const uint32_t size = shape->cluster_blocks;
    RULE(size * shape->threads <= MOST_THREADS, "%s: its cluster is too large", which->name);
    if (half_values[1] == 0)
        for (uint32_t bits = 0; bits < 1 << 16; bits++)
            half_values[bits] = berth_half_to_float((uint16_t)bits);
    running = which;
    running_argument = argument;
    block_threads = shape->threads;
    for (uint32_t end = shape->blocks; end > 0; end -= size) {
        begin_cluster(size, shape->threads, shape->shared_bytes, shape->dependent, unfinished);
        for (pause reached = AT_CLUSTER_BARRIER; reached == AT_CLUSTER_BARRIER;) {
            reached = run_block(end - size, size - 1);
            for (uint32_t rank = size - 1; rank-- > 0;)
                RULE(run_block(end - size, rank) == reached,
                     "%s: only some blocks reach a cluster's barrier", which->name);
        }
    }
}

void block_barrier(void) {
    yield(AT_BARRIER);
}

bool any_thread(bool holds) {
    voting |= holds;
    yield(AT_BARRIER);
    return voted;
}

void cluster_barrier(bool orders_memory) {
    (void)orders_memory;
    yield(AT_CLUSTER_BARRIER);
}

void join_lanes(void) {
    yield(AT_EXCHANGE);
}

const uint32_t *exchange_words(uint32_t word) {
    exchange *all = &exchanges[turn];
    all->words[running_thread % LANES] = word;
    yield(AT_EXCHANGE);
    return all->words;
}

float lane_exchange(float x, uint32_t lane_mask) {
    exchange *all = &exchanges[turn];
    all->x[running_thread % LANES] = x;
    yield(AT_EXCHANGE);
    return all->x[running_thread % LANES ^ lane_mask];
}

bool all_lanes(bool holds) {
    exchange *all = &exchanges[turn];
    all->x[running_thread % LANES] = (float)holds;
    yield(AT_EXCHANGE);
    for (uint32_t lane = 0; lane < LANES; lane++)
        holds &= all->x[lane] != 0;
    return holds;
}

static float element_of(const uint32_t *pairs, uint32_t i) {
    return half_values[(uint16_t)(pairs[i / 2] >> i % 2 * 16)];
}

/* By the PTX manual's "Matrix Fragments for mma.m16n8k16 with floating point type". */
void multiply_halves(float *c, const uint32_t *a, uint32_t b0, uint32_t b1) {
    exchange *all = &exchanges[turn];
    uint32_t group = running_thread % LANES / 4;
    uint32_t member = running_thread % 4;
#pragma GCC unroll 8
    for (uint32_t i = 0; i < 8; i++)
        all->a[i % 4 < 2 ? group : group + 8][member * 2 + i % 2 + (i < 4 ? 0 : 8)] =
            element_of(a, i);
#pragma GCC unroll 4
    for (uint32_t i = 0; i < 4; i++) /* by column, and then row */
        all->b[group][member * 2 + i % 2 + (i < 2 ? 0 : 8)] = element_of((uint32_t[]){b0, b1}, i);
    yield(AT_EXCHANGE);
    for (uint32_t i = 0; i < 4; i++) {
        const standin_vec4 *row = (const standin_vec4 *)all->a[i < 2 ? group : group + 8];
        const standin_vec4 *column = (const standin_vec4 *)all->b[member * 2 + i % 2];
        standin_vec4 sums =
            row[0] * column[0] + row[1] * column[1] + row[2] * column[2] + row[3] * column[3];
        c[i] += (sums[0] + sums[1]) + (sums[2] + sums[3]);
    }
}

/* Shared memory and the asynchronous instructions, by the PTX manual.
 *
 * Each is as hostile as the manual allows. Shared memory holds NaN before a block starts and after
 * it ends. A copy spoils its target at once, and delivers only when it is waited for. A group's
 * product reads its factors only when it is waited for. */
#include "gpu/standin/kernel.h"

#include <string.h>

enum {
    LANES = BERTH_GPU_LANES,
    FIRST_ADDRESS = 1024, /* the driver keeps what lies below */
    MOST_BYTES = 227 << 10,
    CHUNK = 16,
    MOST_COPIES = 128,
    MOST_PRODUCTS = 8,
    NOT_A_NUMBER = 0xFF,
};

typedef struct copy {
    const void *from; /* NULL for zeros */
    uint32_t address, group;
} copy;

typedef struct product {
    float *sums;
    uint64_t a, b;
    uint32_t columns;
} product;

typedef struct thread_state {
    uint32_t copy_count, groups, product_count, committed_products, fences;
    bool has_waited, may_multiply;
} thread_state;

/* Who wrote a chunk last, and how many fences that thread had passed by then. */
typedef struct writer {
    uint32_t thread, fences;
} writer;

bool module_is_for_hopper;

static _Alignas(CHUNK) char memories[LARGEST_CLUSTER][MOST_BYTES];
static writer writers[LARGEST_CLUSTER][MOST_BYTES / CHUNK];
static thread_state states[MOST_THREADS];
static copy copies[MOST_THREADS][MOST_COPIES];
static product products[MOST_THREADS][MOST_PRODUCTS];
static uint32_t cluster_blocks, block_threads, block_bytes;
static const void *const *unfinished_outputs;

static uint32_t own_slot(void) {
    return running_rank * block_threads + running_thread;
}

void begin_cluster(uint32_t blocks, uint32_t threads, uint32_t shared_bytes, bool dependent,
                   const void *const unfinished[2]) {
    cluster_blocks = blocks;
    block_threads = threads;
    block_bytes = shared_bytes;
    unfinished_outputs = dependent ? unfinished : NULL;
    if (shared_bytes == 0)
        return;
    memset(states, 0, (size_t)blocks * threads * sizeof *states);
    for (uint32_t rank = 0; rank < blocks; rank++)
        memset(memories[rank], NOT_A_NUMBER, shared_bytes);
}

void end_block(void) {
    for (uint32_t thread = 0; thread < block_threads && block_bytes > 0; thread++) {
        const thread_state *state = &states[running_rank * block_threads + thread];
        RULE(state->copy_count == 0 && state->product_count == 0,
             "a thread ends with work under way");
        RULE(state->has_waited || !unfinished_outputs,
             "a dependent kernel ends without waiting for the one ahead");
    }
    if (cluster_blocks > 1)
        memset(memories[running_rank], NOT_A_NUMBER, block_bytes);
}

static char *bytes_of(uint32_t rank, uint32_t address, uint32_t size) {
    RULE(address % size == 0 && address >= FIRST_ADDRESS &&
             address - FIRST_ADDRESS + size <= block_bytes,
         "%u bytes at %u are misaligned, or outside shared memory", size, address);
    return memories[rank] + (address - FIRST_ADDRESS);
}

static char *bytes_to_write(uint32_t address, uint32_t size) {
    char *bytes = bytes_of(running_rank, address, size);
    writers[running_rank][(address - FIRST_ADDRESS) / CHUNK] =
        (writer){own_slot(), states[own_slot()].fences};
    return bytes;
}

char *shared_memory(void) {
    return memories[running_rank];
}

uint32_t shared_address(const void *pointer) {
    return FIRST_ADDRESS + (uint32_t)((const char *)pointer - shared_memory());
}

void store_shared(uint32_t address, standin_pair x) {
    memcpy(bytes_to_write(address, sizeof x), &x, sizeof x);
}

void copy_async(uint32_t address, const void *from, bool exists) {
    thread_state *state = &states[own_slot()];
    RULE((uintptr_t)from % CHUNK == 0, "a copy's source is misaligned");
    RULE(state->copy_count < MOST_COPIES, "too many copies are under way");
    RULE(state->has_waited || !unfinished_outputs ||
             (from != unfinished_outputs[0] && from != unfinished_outputs[1]),
         "a copy reads what the kernel ahead may still be writing");
    memset(bytes_of(running_rank, address, CHUNK), NOT_A_NUMBER, CHUNK);
    copies[own_slot()][state->copy_count++] = (copy){exists ? from : NULL, address, state->groups};
}

void commit_copies(void) {
    states[own_slot()].groups++;
}

void wait_for_copies(uint32_t pending) {
    static const char zeros[CHUNK];
    thread_state *state = &states[own_slot()];
    copy *list = copies[own_slot()];
    uint32_t done = 0;
    for (; done < state->copy_count && list[done].group + pending < state->groups; done++)
        memcpy(bytes_to_write(list[done].address, CHUNK), list[done].from ? list[done].from : zeros,
               CHUNK);
    state->copy_count -= done;
    memmove(list, list + done, state->copy_count * sizeof *list);
}

void load_matrices(uint32_t *four, uint32_t address) {
    const uint32_t *addresses = exchange_words(address);
    uint32_t lane = running_thread % LANES;
    for (uint32_t matrix = 0; matrix < 4; matrix++)
        memcpy(&four[matrix],
               bytes_of(running_rank, addresses[8 * matrix + lane / 4], CHUNK) + lane % 4 * 4, 4);
}

void let_next_kernel_start(void) {
    RULE(module_is_for_hopper, "the module has no dependent launch");
}

void wait_for_previous_kernel(void) {
    states[own_slot()].has_waited = true;
}

standin_vec4 load_from_block(uint32_t rank, uint32_t address) {
    standin_vec4 x;
    RULE(rank < cluster_blocks, "the cluster has no block %u", rank);
    memcpy(&x, bytes_of(rank, address, sizeof x), sizeof x);
    return x;
}

void publish_to_groups(void) {
    states[own_slot()].fences++;
}

void begin_group_products(void) {
    states[own_slot()].may_multiply = true;
}

void multiply_in_group(uint32_t columns, float *sums, uint64_t a, uint64_t b) {
    thread_state *state = &states[own_slot()];
    RULE(state->may_multiply && block_threads % (4 * LANES) == 0,
         "wgmma needs four warps, and a fence before it");
    RULE(state->product_count < MOST_PRODUCTS, "too many products are under way");
    products[own_slot()][state->product_count++] = (product){sums, a, b, columns};
}

void commit_group_products(void) {
    states[own_slot()].committed_products = states[own_slot()].product_count;
}

/* Sixteen halves of a row or a column, as "Shared Memory Matrix Layout" has them for K-major. */
static void read_line(uint64_t descriptor, uint32_t line, float *to, uint32_t step) {
    RULE(descriptor >> 62 == 1 && (descriptor >> 49 & 7) == 0,
         "only the 128-byte swizzle is modelled, with no base offset");
    uint32_t start = (descriptor & 0x3FFF) * CHUNK;
    uint32_t eight_lines = (descriptor >> 32 & 0x3FFF) * CHUNK;
    for (uint32_t chunk = 0; chunk < 2; chunk++) {
        uint32_t address = start + line / 8 * eight_lines + line % 8 * 128 + chunk * CHUNK;
        address ^= (address >> 7 & 7) << 4;
        uint16_t halves[8];
        memcpy(halves, bytes_of(running_rank, address, CHUNK), CHUNK);
        writer last = writers[running_rank][(address - FIRST_ADDRESS) / CHUNK];
        RULE(states[last.thread].fences > last.fences,
             "wgmma reads what no proxy fence has shown it");
        for (uint32_t k = 0; k < 8; k++)
            to[(8 * chunk + k) * step] = half_values[halves[k]];
    }
}

/* For all lanes of the running warp, which has 16 of the group's rows. */
static void perform_product(uint32_t number) {
    const product *first = &products[own_slot()][number];
    float a[16][16];
    standin_vec4 b[16][2];
    for (uint32_t row = 0; row < 16; row++)
        read_line(first->a, running_thread / LANES % 4 * 16 + row, a[row], 1);
    for (uint32_t lane = 0; lane < LANES; lane++) {
        const product *own = &products[own_slot() + lane][number];
        RULE(own->a == first->a && own->b == first->b, "a warp's descriptors differ");
    }
    for (uint32_t fragment = 0; fragment < first->columns / 8; fragment++) {
        for (uint32_t column = 0; column < 8; column++)
            read_line(first->b, 8 * fragment + column, (float *)b + column, 8);
        for (uint32_t row = 0; row < 16; row++) {
            standin_vec4 sums[2] = {{0}};
            for (uint32_t k = 0; k < 16; k++) {
                sums[0] += a[row][k] * b[k][0];
                sums[1] += a[row][k] * b[k][1];
            }
            for (uint32_t column = 0; column < 8; column++)
                products[own_slot() + row % 8 * 4 + column / 2][number]
                    .sums[4 * fragment + row / 8 * 2 + column % 2] += sums[column / 4][column % 4];
        }
    }
}

void wait_for_group_products(void) {
    thread_state *state = &states[own_slot()];
    RULE(state->committed_products == state->product_count, "a product was not committed");
    join_lanes();
    for (uint32_t i = 0; i < state->product_count && running_thread % LANES == 0; i++)
        perform_product(i);
    state->product_count = state->committed_products = 0;
    state->may_multiply = false;
}

#include "kernels/support.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* As a float it is NaN, so that reading it spoils a result. */
enum { SLACK = 0xFF, MOST_BUFFERS = 96 };
#define ANYTHING (-1.0)

typedef struct buffer {
    uint8_t *pages, *data;
    size_t page_bytes, bytes;
} buffer;

static buffer buffers[MOST_BUFFERS];
static int buffer_count;
static int current_seed;
static unsigned short random_state[3];

int64_t between(int64_t least, int64_t most) {
    return least + (int64_t)(erand48(random_state) * (double)(most - least + 1));
}

bool one_in(int64_t count) {
    return between(1, count) == 1;
}

void *fenced(int64_t count, size_t size) {
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    size_t bytes = (size_t)count * size;
    size_t inside = (bytes / page + 1) * page;
    uint8_t *pages = mmap(NULL, inside + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    assert_true(pages != MAP_FAILED && buffer_count < MOST_BUFFERS);
    pages += page;
    assert_int_equal(mprotect(pages, inside, PROT_READ | PROT_WRITE), 0);
    memset(pages, SLACK, inside);
    uint8_t *data = one_in(3) ? pages : pages + inside - bytes;
    buffers[buffer_count++] = (buffer){pages, data, inside, bytes};
    return data;
}

static bool is_slack(const uint8_t *first, const uint8_t *end) {
    return first == end ||
           (*first == SLACK && memcmp(first, first + 1, (size_t)(end - first - 1)) == 0);
}

static bool release_buffers(void) {
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    bool intact = true;
    while (buffer_count > 0) {
        const buffer *b = &buffers[--buffer_count];
        intact &=
            is_slack(b->pages, b->data) && is_slack(b->data + b->bytes, b->pages + b->page_bytes);
        munmap(b->pages - page, b->page_bytes + 2 * page);
    }
    return intact;
}

void run_case(void (*check)(void), int seed) {
    release_buffers(); /* of a case that failed */
    current_seed = seed;
    uint64_t mixed = (uint64_t)(seed + 1) * 0x9E3779B97F4A7C15U;
    memcpy(random_state, &mixed, sizeof random_state);
    check();
    if (!release_buffers())
        fail_msg("seed %d wrote outside a buffer", seed);
}

float *noise(int64_t count) {
    float *data = fenced(count, sizeof *data);
    for (int64_t i = 0; i < count; i++)
        data[i] = (float)(2 * erand48(random_state) - 1);
    return data;
}

float *spoiled_noise(int64_t count) {
    static const float specials[] = {NAN, INFINITY, -INFINITY};
    float *data = noise(count);
    for (int64_t i = between(1, 3); i > 0 && count > 0 && current_seed % 4 == 3; i--)
        data[between(0, count - 1)] = specials[between(0, 2)];
    return data;
}

int64_t matrix_span(int64_t rows, int64_t row_stride, int64_t columns, int64_t column_stride,
                    int64_t *origin) {
    int64_t down = (rows - 1) * row_stride;
    int64_t across = (columns - 1) * column_stride;
    *origin = -berth_min(down, 0) - berth_min(across, 0);
    return llabs(down) + llabs(across) + 1;
}

result result_new(int64_t count) {
    result room = {noise(count), fenced(count, sizeof(double)), fenced(count, sizeof(double)),
                   count};
    for (int64_t i = 0; i < count; i++)
        result_expect(&room, i, room.data[i], 0);
    return room;
}

void result_expect(const result *room, int64_t index, double value, double tolerance) {
    room->expected[index] = value;
    room->tolerance[index] = tolerance;
}

void result_allow(const result *room, int64_t index) {
    room->tolerance[index] = ANYTHING;
}

void result_check(const result *room) {
    for (int64_t i = 0; i < room->count; i++)
        if (room->tolerance[i] != ANYTHING)
            assert_close(room->data[i], room->expected[i], room->tolerance[i], i);
}

bool is_close(float actual, double expected, double tolerance) {
    if (isnan(expected))
        return isnan(actual);
    if (isinf((float)expected))
        return actual == (float)expected;
    return fabs(actual - expected) <= (isfinite(tolerance) ? tolerance : 0);
}

void assert_close(float actual, double expected, double tolerance, int64_t index) {
    if (!is_close(actual, expected, tolerance))
        fail_msg("seed %d: element %lld is %.9g, not within %.3g of %.9g", current_seed,
                 (long long)index, actual, tolerance, expected);
}

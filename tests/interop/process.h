/* Child processes, time, and counts of what this process holds. */
#ifndef BERTH_TESTS_INTEROP_PROCESS_H
#define BERTH_TESTS_INTEROP_PROCESS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

#define MILLISECOND UINT64_C(1000000)
/* For a wait that must end: long enough for a loaded machine, and a hang still gets reported. */
#define PATIENCE (30000 * MILLISECOND)

uint64_t now_ns(void);
void sleep_ns(uint64_t ns);
uint64_t processor_time_ns(void);

/* Runs the function in a child that dies with us. Its result is the exit code. Where there is no
 * fork, the child is only a thread. */
extern const bool has_fork;
pid_t child_start(int (*body)(void *argument), void *argument);

/* A child that is a process on every system, and so has nothing of ours but these. */
typedef struct peer_gifts {
    int handles[3];
    uint64_t numbers[3];
} peer_gifts;
typedef int peer_body(const peer_gifts *gifts);
pid_t peer_start(peer_body *body, peer_gifts gifts);

/* The exit code, or 128 plus the signal. */
int child_finish(pid_t child);
void child_kill(pid_t child);

/* Opens the library for good. Aborts where it or the symbol is missing. */
void *library_symbol(const char *library, const char *name);
/* As ONNX Runtime takes it. Valid until the next call. */
const void *system_path(const char *path);

size_t count_fds(void);
size_t count_shared_mappings(void);
/* Those of berth_memory_create, as made or as imported. */
size_t count_memory_mappings(void);

/* These three are for Linux alone. */
size_t count_threads(void);
/* Those whose line in /proc/self/maps holds this text. */
size_t count_mappings(const char *text);
size_t resident_bytes(void);

/* SplitMix64. */
static inline uint64_t random_next(uint64_t *state) {
    uint64_t z = *state += UINT64_C(0x9e3779b97f4a7c15);
    z = (z ^ (z >> 30)) * UINT64_C(0xbf58476d1ce4e5b9);
    z = (z ^ (z >> 27)) * UINT64_C(0x94d049bb133111eb);
    return z ^ (z >> 31);
}

static inline size_t random_below(uint64_t *state, size_t limit) {
    return random_next(state) % limit;
}

/* Mostly below `usual`, and otherwise close to a power of two, where arithmetic wraps. */
static inline uint64_t random_size(uint64_t *state, size_t usual) {
    if (random_below(state, 8) != 0)
        return random_below(state, usual);
    return (UINT64_C(2) << random_below(state, 64)) - 4 + random_below(state, 8);
}

#endif

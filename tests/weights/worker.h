/* A child process that loads a sample and holds it. */
#ifndef BERTH_TESTS_WEIGHTS_WORKER_H
#define BERTH_TESTS_WEIGHTS_WORKER_H

#include "sample.h"

#include <sys/types.h>

typedef struct worker {
    pid_t pid;
    int socket;
    char warning[BERTH_ERROR_CAPACITY];
} worker;

/* `prepare` is optional, and runs in the child first. False means that the system doesn't let it.
 */
worker worker_start(sample *model, bool (*prepare)(void));
/* Expects the right bytes, or skips the test. */
void worker_await(worker *self);
worker worker_load(sample *model, bool (*prepare)(void));
/* Waits until it has died or stopped by its sample's signal. */
void worker_await_signal(const worker *self, int signal);
/* Gives it no chance to clean up. */
void worker_kill(const worker *self);

/* Each is a `prepare`, and needs root. */
bool become_stranger(void);
bool become_stranger_in_own_pid_namespace(void);

/* Starts eight at once, and expects each weight to be packed once between them. */
void assert_workers_pack_once(sample *model);

#endif

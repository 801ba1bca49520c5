/* Threads of our own. */
#ifndef BERTH_OS_THREAD_H
#define BERTH_OS_THREAD_H

#include "base/status.h"

#include <pthread.h>
#include <stddef.h>

/* The thread takes none of the host's signals. */
berth_status berth_os_thread_start(const char *name, void *(*body)(void *argument), void *argument,
                                   pthread_t *thread);
/* A fork waits while any thread is between these two, which may nest. They go around what our own
 * threads do under a shared lock, which a child would otherwise find held for ever. */
void berth_os_forks_block(void);
void berth_os_forks_allow(void);
/* Differs after a fork, which threads do not survive. */
long berth_os_process_id(void);
/* The processors that this process may run on. */
size_t berth_os_processor_count(void);

#endif

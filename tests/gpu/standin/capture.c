/* Capturing a stream, as far as one thread needs to make one call a part of a graph. */
#include "gpu/standin/standin.h"

#include <stdatomic.h>

enum { MOST_LAUNCHES = 2, ARGUMENT_WORDS = 64 };

static _Thread_local struct capturing {
    const void *stream, *graph;
    size_t count;
    berth_cuda_kernel_node launches[MOST_LAUNCHES];
    void *arguments[MOST_LAUNCHES][ARGUMENT_WORDS];
} * latest;

int driver_capture_begin(void *stream, int mode) {
    MAY_FAIL();
    RULE(mode == BERTH_CUDA_CAPTURE_RELAXED, "a capture forbids calls to other threads");
    RULE(!latest || !latest->stream, "a capture was never ended");
    RULE(!object_of(stream, STREAM)->operations, "a stream that is in use is captured");
    free(latest);
    latest = calloc(1, sizeof *latest);
    RULE(latest, "the host is out of memory");
    latest->stream = stream;
    return 0;
}

bool capture(const void *stream, const berth_cuda_kernel_node *launch) {
    if (!latest || latest->stream != stream)
        return false;
    size_t size = ((const kernel *)launch->function)->argument_size;
    RULE(latest->count < MOST_LAUNCHES && size <= sizeof *latest->arguments, "too much to capture");
    memcpy(latest->arguments[latest->count], launch->arguments[0], size);
    latest->launches[latest->count++] = *launch;
    return true;
}

/* A capture that fails has ended too. */
int driver_capture_end(void *stream, void **graph) {
    RULE(latest && latest->stream == stream, "this stream is not being captured");
    latest->stream = NULL;
    *graph = NULL;
    int result = driver_graph_create(graph, 0);
    latest->graph = *graph;
    return result;
}

int driver_graph_add_graph(void **node, void *graph, void *const *before, size_t count,
                           void *part) {
    RULE(latest && latest->graph == object_of(part, GRAPH), "this graph was not just captured");
    MAY_FAIL();
    /* It is one call, and cannot fail half way. */
    long countdown = atomic_exchange(&standin.failure_countdown, 0);
    *node = count ? *before : NULL;
    for (size_t i = 0; i < latest->count; i++) {
        void *last = *node;
        latest->launches[i].arguments = (void *[]){latest->arguments[i]};
        (void)driver_graph_add(node, graph, &last, last != NULL, &latest->launches[i]);
    }
    standin.failure_countdown = countdown;
    free(latest);
    latest = NULL;
    return 0;
}

/* Wait, run, signal: ONNX Runtime's recipe for a device with streams. */
#ifndef BERTH_TESTS_CONFORMANCE_ORT_PIPELINE_H
#define BERTH_TESTS_CONFORMANCE_ORT_PIPELINE_H

#include "conformance/ort/suite.h"

typedef struct shared_semaphore {
    berth_semaphore *ours;
    OrtExternalSemaphoreHandle *imported;
} shared_semaphore;

shared_semaphore share_semaphore(berth_semaphore_kind kind, int type);
shared_semaphore share_timeline(void);
void release_shared_semaphore(shared_semaphore shared);

/* Atan is left to ONNX Runtime, which copies around it in a different way in each place. */
extern const model_spec with_fallback[4];

/* Frame n lies in slot n % SLOTS. */
enum { SLOTS = 200, SLOT_SIZE = 1 << 14, RESULT_OFFSET = 12 << 10 };

typedef struct pipeline {
    OrtSession *session, *reference;
    OrtSyncStream *stream;
    OrtRunOptions *queued, *synchronous; /* both on the stream */
    shared_memory ring;
    shared_semaphore ready, done;
} pipeline;

/* The model has two convolutions. */
pipeline open_pipeline(const model_spec *model, ExecutionMode mode);
/* Accepts parts that were released and set to NULL. */
void close_pipeline(pipeline *self);

/* Queues the wait for the frame, runs it, and queues its signal. Returns the run's status. */
OrtStatus *queue_frame(const pipeline *self, uint64_t frame, const OrtRunOptions *options);
void produce_frame(const pipeline *self, uint64_t frame);
/* Waits for the frame's signal and checks its result. */
void assert_frame(const pipeline *self, uint64_t frame);

#endif

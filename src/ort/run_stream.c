/* Which stream the caller gave to a run. The C API can set it but not read it. So we set one on
 * options of our own, and see where it lands. If it is not found, every run counts as having none,
 * and is ordered against the streams that use its memory. */
#include "ort/outcome.h"

#include <berth/ort.h>

#include <string.h>

/* The search ends at the stream, so it stays inside the object. This limit is a last resort. */
enum { SEARCHED_WORDS = 64 };

static pthread_once_t once = PTHREAD_ONCE_INIT;
static int stream_word = -1;

/* An id and not a pointer: after an exception, ONNX Runtime does not end a run. */
static _Thread_local struct {
    const berth_ort_factory *factory;
    uint64_t id;
} given;

static _Thread_local OrtSyncStream *withheld;

static const void *word_of(const OrtRunOptions *options, int index) {
    const void *word = NULL;
    memcpy(&word, (const char *)options + index * sizeof word, sizeof word);
    return word;
}

static void find_stream_word(void) {
    static max_align_t marker;
    OrtRunOptions *options = NULL;
    berth_ort->ReleaseStatus(berth_ort->CreateRunOptions(&options));
    if (!options)
        return;
    berth_ort->RunOptionsSetSyncStream(options, (OrtSyncStream *)&marker);
    for (int i = 0; i < SEARCHED_WORDS && stream_word < 0; i++)
        if (word_of(options, i) == &marker)
            stream_word = i;
    berth_ort->ReleaseRunOptions(options);
}

berth_ort_stream *berth_ort_stream_of_options(const OrtRunOptions *options) {
    pthread_once(&once, find_stream_word);
    return options && stream_word >= 0 ? berth_ort_stream_if_ours(word_of(options, stream_word))
                                       : NULL;
}

void berth_ort_run_enter(berth_ort_factory *factory, const OrtRunOptions *options) {
    berth_ort_stream *stream = berth_ort_stream_of_options(options);
    if (stream && stream->factory == factory) {
        stream->runs++;
        given.factory = factory;
        given.id = stream->id;
        return;
    }
    factory->streamless_runs++;
    if (given.factory == factory)
        given.factory = NULL;
}

void berth_ort_run_leave(berth_ort_factory *factory, const OrtRunOptions *options) {
    berth_ort_stream *stream = berth_ort_stream_of_options(options);
    if (stream && stream->factory == factory)
        stream->runs--;
    else
        factory->streamless_runs--;
    if (given.factory == factory)
        given.factory = NULL;
}

berth_ort_stream *berth_ort_stream_of_run(berth_ort_factory *factory) {
    return given.factory == factory ? berth_ort_stream_find(factory, given.id) : NULL;
}

void berth_ort_run_withhold_stream(const OrtRunOptions *options) {
    const berth_ort_stream *stream = berth_ort_stream_of_options(options);
    withheld = NULL;
    /* A GPU's stream may be meant for its vendor's provider. */
    if (!stream || !stream->factory->device->computes_on_host ||
        berth_ort_stream_of_run(stream->factory) == stream)
        return;
    withheld = (OrtSyncStream *)word_of(options, stream_word);
    berth_ort->RunOptionsSetSyncStream((OrtRunOptions *)options, NULL);
}

OrtStatus *berth_ort_run_return_stream(const OrtRunOptions *options) {
    if (!withheld)
        return NULL;
    berth_ort->RunOptionsSetSyncStream((OrtRunOptions *)options, withheld);
    return berth_ort_outcome_note(
        berth_ort_stream_of_options(options),
        BERTH_ORT_FAIL(BERTH_INVALID_ARGUMENT,
                       "the run options hold a stream, but %s has none: make the session with %s",
                       BERTH_EP_CPU, BERTH_EP_CPU_STREAM));
}

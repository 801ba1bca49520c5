#include "ort/overlap.h"

#include "ort/transfer.h"

#include <stdlib.h>

enum { USUAL_ENTRIES = 64 };

typedef enum entry_kind { RUN, INPUT, OUTPUT } entry_kind;

typedef struct entry {
    const berth_ort_ep *ep;
    entry_kind kind;
    void *address;
    size_t size;
    berth_ort_buffer moved; /* where it is instead, if anywhere */
} entry;

/* This thread's runs, which may be nested, and the caller's tensors that each has met. */
static _Thread_local struct {
    entry usual[USUAL_ENTRIES], *more;
    size_t count;
} met;

static entry *entry_at(size_t index) {
    return index < USUAL_ENTRIES ? &met.usual[index] : &met.more[index - USUAL_ENTRIES];
}

static berth_status add(entry added) {
    if (met.count >= USUAL_ENTRIES && met.count % USUAL_ENTRIES == 0) {
        entry *more = realloc(met.more, met.count * sizeof *more);
        if (!more)
            return BERTH_NO_MEMORY();
        met.more = more;
    }
    *entry_at(met.count++) = added;
    return BERTH_OK;
}

static void remove_all(const berth_ort_ep *ep) {
    size_t kept = 0;
    for (size_t i = 0; i < met.count; i++)
        if (entry_at(i)->ep != ep)
            *entry_at(kept++) = *entry_at(i);
    met.count = kept;
    if (kept <= USUAL_ENTRIES) {
        free(met.more);
        met.more = NULL;
    }
}

/* With one output, all that reads an input comes before the region that writes it. */
static bool needs_watching(const berth_ort_ep *ep) {
    return ep->results.count > 1 && (ep->region_count > 1 || ep->declined_a_node);
}

static bool is_watched(const berth_ort_ep *ep) {
    for (size_t i = 0; needs_watching(ep) && i < met.count; i++)
        if (entry_at(i)->ep == ep)
            return true;
    return false;
}

OrtStatus *berth_ort_buffer_allocate(const berth_ort_factory *factory,
                                     const OrtKernelContext *context, size_t size,
                                     berth_ort_buffer *buffer) {
    BERTH_ORT_TRY(
        berth_ort->KernelContext_GetAllocator(context, factory->memory_info, &buffer->allocator));
    OrtStatus *status = berth_ort->AllocatorAlloc(buffer->allocator, size, &buffer->data);
    if (buffer->data)
        return NULL;
    berth_ort->ReleaseAllocator(buffer->allocator);
    buffer->allocator = NULL;
    return status ? status : berth_ort_error(BERTH_NO_MEMORY());
}

void berth_ort_buffer_free(berth_ort_buffer buffer) {
    if (!buffer.data)
        return;
    buffer.allocator->Free(buffer.allocator, buffer.data);
    berth_ort->ReleaseAllocator(buffer.allocator);
}

void berth_ort_overlap_begin(const berth_ort_ep *ep) {
    if (!needs_watching(ep))
        return;
    /* After an exception, ONNX Runtime does not end a run. */
    remove_all(ep);
    (void)add((entry){ep, .kind = RUN});
}

berth_status berth_ort_overlap_end(const berth_ort_ep *ep) {
    if (!needs_watching(ep))
        return BERTH_OK;
    berth_status status = BERTH_OK;
    for (size_t i = 0; i < met.count; i++) {
        const entry *each = entry_at(i);
        if (each->ep != ep)
            continue;
        if (each->kind == OUTPUT && each->moved.data && status == BERTH_OK)
            status = berth_ort_copy_within(ep->factory, each->address, each->moved.data, each->size,
                                           NULL);
        berth_ort_buffer_free(each->moved);
    }
    remove_all(ep);
    return status;
}

berth_status berth_ort_overlap_read(const berth_ort_ep *ep, const void **data, size_t size) {
    if (!is_watched(ep))
        return BERTH_OK;
    /* An input that was met in time comes before the output that lies on it. */
    for (size_t i = 0; i < met.count; i++) {
        const entry *each = entry_at(i);
        if (each->ep != ep || !berth_ort_overlap(each->address, each->size, *data, size))
            continue;
        if (each->kind == INPUT && each->address == *data && each->size == size) {
            *data = each->moved.data ? each->moved.data : *data;
            return BERTH_OK;
        }
        if (each->kind == OUTPUT && !each->moved.data)
            return BERTH_FAIL(BERTH_INVALID_ARGUMENT,
                              "an output lies on it, and was written before ONNX Runtime showed "
                              "where this input is; give that output memory of its own");
    }
    return add((entry){ep, INPUT, (void *)*data, .size = size});
}

OrtStatus *berth_ort_overlap_write(const berth_ort_ep *ep, const OrtKernelContext *context,
                                   berth_ort_stream *stream, bool final, void **data, size_t size) {
    if (!is_watched(ep))
        return NULL;
    BERTH_ORT_TRY(berth_ort_status(add((entry){ep, OUTPUT, *data, .size = size})));
    entry *output = entry_at(met.count - 1);
    for (size_t i = 0; i < met.count; i++) {
        entry *input = entry_at(i);
        if (input->ep != ep || input->kind != INPUT || input->moved.data ||
            !berth_ort_overlap(input->address, input->size, *data, size))
            continue;
        /* On the host, ONNX Runtime's nodes read the input where it is. So if it can, the output
         * waits for the end of the run. */
        if (final && !stream) {
            BERTH_ORT_TRY(berth_ort_buffer_allocate(ep->factory, context, size, &output->moved));
            *data = output->moved.data;
            return NULL;
        }
        BERTH_ORT_TRY(berth_ort_buffer_allocate(ep->factory, context, input->size, &input->moved));
        BERTH_ORT_TRY(berth_ort_status(berth_ort_copy_within(ep->factory, input->moved.data,
                                                             input->address, input->size, stream)));
    }
    return NULL;
}

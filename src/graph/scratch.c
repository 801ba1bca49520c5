/* The memory plan. */
#include "graph/schedule.h"

enum { CACHE_LINE = 64 };

static size_t end_of(const berth_buffer *buffer) {
    return buffer->place + (size_t)berth_round_up((int64_t)buffer->bytes, CACHE_LINE);
}

static void retire(berth_buffer **link, int step) {
    while (*link)
        if ((*link)->last_step < step)
            *link = (*link)->next_live;
        else
            link = &(*link)->next_live;
}

/* Takes the lowest gap that fits: what was freed a moment ago is likely still in cache. */
static void place(berth_buffer **link, berth_buffer *buffer) {
    buffer->place = 0;
    for (; *link && end_of(buffer) > (*link)->place; link = &(*link)->next_live)
        buffer->place = end_of(*link);
    buffer->next_live = *link;
    *link = buffer;
}

void berth_schedule_place_scratch(berth_schedule *schedule) {
    berth_buffer *live = NULL; /* by place */
    for (const berth_step *step = schedule->steps; step; step = step->next)
        for (int i = 0; i < step->output_count; i++) {
            berth_buffer *buffer = step->outputs[i].buffer;
            if (buffer->kind != BERTH_BUFFER_SCRATCH || buffer->first_step != step->index)
                continue;
            retire(&live, step->index);
            place(&live, buffer);
            if (end_of(buffer) > schedule->scratch_bytes)
                schedule->scratch_bytes = end_of(buffer);
        }
}

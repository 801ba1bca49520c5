/* What both ways of resampling a frame share. */
#ifndef BERTH_KERNELS_FRAME_PIXELS_H
#define BERTH_KERNELS_FRAME_PIXELS_H

#include "core/frame_job.h"
#include "kernels/frame/bytes.h"

/* The picture is made in strips of at most this many columns. */
enum { TILE = 640, CACHE_LINE = 64 };

/* The three components along one row of a strip. */
typedef struct row_samples {
    _Alignas(CACHE_LINE) float of[3][TILE];
} row_samples;

/* Colours, normalises and stores `count` pixels of the picture, from (x, y) on. */
void KERNEL(frame_put_row)(const berth_frame_job *job, const berth_frame_view *view,
                           const row_samples *samples, int64_t x, int64_t y, int64_t count);

/* Each writes the picture, and not the padding. The first returns false if it does not apply. */
bool KERNEL(frame_bilinear)(const berth_frame_job *job, const berth_frame_view *view);
void KERNEL(frame_filtered)(const berth_frame_job *job, const berth_frame_view *view);

INLINE int plane_of(berth_frame_packing packing, int component) {
    if (packing == BERTH_PACKING_SEMI_PLANAR)
        return component > 0;
    return packing == BERTH_PACKING_PLANAR ? component : 0;
}

#endif

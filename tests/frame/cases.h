/* Seeded random frames, and a plain reference for what they become. */
#ifndef BERTH_TESTS_FRAME_CASES_H
#define BERTH_TESTS_FRAME_CASES_H

#include <berth/frame.h>

typedef struct frame_case {
    berth_image_desc image; /* points into the case */
    berth_plane_layout layouts[3];
    size_t frame_size, tensor_size; /* with no byte to spare */
    berth_frame_desc desc;
} frame_case;

/* `written` is for the way back, from the tensor to the frame. */
void frame_case_make(unsigned seed, bool written, frame_case *made);
/* Noise, in the rows' padding too. */
void frame_case_fill(const frame_case *test, uint8_t *frame);
/* The largest difference from the reference, in 255ths of the range from black to white, beyond
 * what rounding to the tensor's type explains. */
double frame_case_error(const frame_case *test, const uint8_t *frame, const void *tensor);

/* Noise, with colours out of range, infinities and NaN. */
void frame_case_fill_tensor(const frame_case *test, void *tensor);
/* Every byte of the frame after the tensor is written, not yet rounded. The caller frees it. */
double *frame_case_expect_written(const frame_case *test, const uint8_t *before,
                                  const void *tensor);
/* The largest difference, beyond rounding. */
double frame_case_written_error(const frame_case *test, const double *expected,
                                const uint8_t *frame);

#endif

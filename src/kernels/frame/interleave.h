/* Storing the low bytes of lanes as elements of one, two or four bytes. */
#ifndef BERTH_KERNELS_FRAME_INTERLEAVE_H
#define BERTH_KERNELS_FRAME_INTERLEAVE_H

#include "kernels/frame/bytes.h"

/* Byte `at` of four pixels with `n` channels of `size` bytes: its index in channel c's quad. */
#define PICK(n, size, c, at)                                                                       \
    ((at) / (size) % (n) == (c) && (at) / (size) / (n) < 4 ? (at) / (size) / (n)*4 + (at) % (size) \
                                                           : NO_BYTE)
#define PICK_4(n, size, c, at)                                                    \
    PICK(n, size, c, at), PICK(n, size, c, (at) + 1), PICK(n, size, c, (at) + 2), \
        PICK(n, size, c, (at) + 3)
#define PICK_16(n, size, c, at)                                                         \
    PICK_4(n, size, c, at), PICK_4(n, size, c, (at) + 4), PICK_4(n, size, c, (at) + 8), \
        PICK_4(n, size, c, (at) + 12)
#define PICKS(n, size, c) \
    { PICK_16(n, size, c, 0), PICK_16(n, size, c, 16), PICK_16(n, size, c, 32) }

/* LANES pixels of three channels, or of one that is not float32.
 * It may write WINDOW bytes past them. */
INLINE void store_pixels(uint8_t *to, const uvec *channels, int count, int size) {
    static const uint8_t halves[WINDOW] = {PICK_16(1, 2, 0, 0)};
    static const uint8_t among_three[][3][3 * WINDOW] = {
        {PICKS(3, 1, 0), PICKS(3, 1, 1), PICKS(3, 1, 2)},
        {PICKS(3, 2, 0), PICKS(3, 2, 1), PICKS(3, 2, 2)},
        {PICKS(3, 4, 0), PICKS(3, 4, 1), PICKS(3, 4, 2)}};
    static const int32_t same[QUADS] = {0};
    if (count == 1 && size == 1) {
        narrow_to_bytes(to, (ivec)channels[0]);
        return;
    }
    int quad_bytes = 4 * count * size;
    int window_count = (quad_bytes + WINDOW - 1) / WINDOW;
    ivec windows[3] = {0};
    UNROLL
    for (int w = 0; w < window_count; w++) {
        UNROLL
        for (int c = 0; c < count; c++) {
            const uint8_t *picks = count == 1 ? halves : among_three[size / 2][c];
            windows[w] |= pick_bytes((ivec)channels[c], load_windows(picks + w * WINDOW, same));
        }
    }
    UNROLL
    for (int quad = 0; quad < QUADS; quad++) {
        UNROLL
        for (int w = 0; w < window_count; w++)
            store_window(to + quad * quad_bytes + w * WINDOW, windows[w], quad);
    }
}

/* A row's last stores would reach past it, so they go to a buffer of this size. */
enum { TAIL_BYTES = 2 * (4 * LANES * 3 + WINDOW) };

INLINE int64_t pixels_before_tail(int64_t count, int64_t pixel_size) {
    int64_t spill = pixel_size % 3 && pixel_size != 2 ? 0 : WINDOW;
    return berth_max(count * pixel_size - spill, 0) / (LANES * pixel_size) * LANES;
}

/* The nearest integer is in each lane's low byte, with or without a sign. */
INLINE uvec round_to_byte(vec x) {
    return (uvec)(x + 0x1.8p23F);
}

#endif

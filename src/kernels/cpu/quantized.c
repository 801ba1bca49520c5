/* Work on tensors of 8-bit integers, other than products. */
#include "kernels/cpu/bytes.h"
#include "kernels/cpu/window.h"

/* Whole vectors, and then what is left, with no test of which it is in the body. */
#define FOR_EACH_VECTOR(count, body)                                       \
    do {                                                                   \
        int64_t i = 0;                                                     \
        _Pragma("GCC unroll 4") for (; i + LANES <= (count); i += LANES) { \
            const int64_t left = LANES;                                    \
            body;                                                          \
        }                                                                  \
        if (i < (count)) {                                                 \
            const int64_t left = (count)-i;                                \
            body;                                                          \
        }                                                                  \
    } while (0)

/* With its top bit flipped, a signed byte is an unsigned one that is 128 larger. */
INLINE vec load_centered(const uint8_t *from, int64_t left, bool is_signed, float zero_point) {
    ivec whole = load_bytes(from, left) ^ (is_signed ? 128 : 0);
    return __builtin_convertvector(whole, vec) - (zero_point + (is_signed ? 128.0F : 0));
}

void KERNEL(dequantize)(const void *from, berth_element type, int64_t count, berth_affine affine,
                        float *to) {
    const uint8_t *bytes = from;
    FOR_EACH_VECTOR(count,
                    store_some(to + i,
                               load_centered(bytes + i, left, type == BERTH_I8, affine.zero_point) *
                                   affine.scale,
                               left));
}

void KERNEL(quantize)(const float *from, int64_t count, berth_affine affine, berth_element type,
                      void *to) {
    const float least = type == BERTH_I8 ? -128 : 0;
    uint8_t *bytes = to;
    FOR_EACH_VECTOR(count, store_bytes(bytes + i,
                                       round_to_bytes(load_some(from + i, left) / affine.scale,
                                                      affine.zero_point, least),
                                       left));
}

void KERNEL(add_bytes)(const uint8_t *a, const uint8_t *b, int64_t count,
                       const berth_affine affines[3], uint8_t *sum) {
    const berth_affine of_a = affines[0];
    const berth_affine of_b = affines[1];
    const berth_affine of_sum = affines[2];
    const float a_factor = of_a.scale / of_sum.scale;
    const float b_factor = of_b.scale / of_sum.scale;
    FOR_EACH_VECTOR(
        count, store_bytes(
                   sum + i,
                   round_to_bytes(load_centered(a + i, left, false, of_a.zero_point) * a_factor +
                                      load_centered(b + i, left, false, of_b.zero_point) * b_factor,
                                  of_sum.zero_point, 0),
                   left));
}

/* In pieces of `size` bytes, of which the last may overlap the one before. */
INLINE void copy_pieces(uint8_t *to, const uint8_t *from, int64_t count, int64_t size) {
    for (int64_t i = 0; i + size < count; i += size)
        memcpy(to + i, from + i, (size_t)size);
    memcpy(to + count - size, from + count - size, (size_t)size);
}

INLINE void gather_in_pieces(const berth_window *window, const berth_feature_map *image, int64_t y,
                             int64_t x, int64_t step, int64_t count, uint8_t padding, uint8_t *out,
                             int64_t piece) {
    const window_span rows = span_of(&window->y, y);
    const int64_t channels = image->channels;
    const int64_t taps = window->y.taps;
    const int64_t width = window->x.input;
    const int64_t x_stride = image->x_stride;
    const int64_t tap_stride = window->y.dilation * image->y_stride;
    const uint8_t *const bytes = image->bytes;
    const int64_t top = rows.origin * image->y_stride;
    for (; count > 0; count--, x += step, out += taps * channels) {
        bool inside = x >= 0 && x < width;
        if (!inside || rows.first > 0 || rows.end < taps)
            memset(out, padding, (size_t)(taps * channels));
        for (int64_t tap = rows.first; tap < rows.end && inside; tap++)
            copy_pieces(out + tap * channels, bytes + (top + tap * tap_stride + x * x_stride),
                        channels, piece);
    }
}

void KERNEL(gather_byte_strips)(const berth_window *window, const berth_feature_map *image,
                                int64_t y, int64_t x, int64_t step, int64_t count, uint8_t padding,
                                uint8_t *out) {
#define GATHER(piece)               \
    if (image->channels >= (piece)) \
    return gather_in_pieces(window, image, y, x, step, count, padding, out, piece)
    GATHER(64);
    GATHER(16);
    GATHER(4);
    GATHER(2);
    GATHER(1);
}

INLINE void keep_larger(uint8_t *restrict largest, const uint8_t *restrict x, int64_t count) {
    for (int64_t i = 0; i < count; i++)
        largest[i] = x[i] > largest[i] ? x[i] : largest[i];
}

void KERNEL(max_pool_bytes)(const berth_pixels *pixels) {
    const berth_window *window = pixels->window;
    const berth_feature_map image = pixels->input;
    FOR_EACH_ROW(row, pixels, window->x.output) {
        const window_span y = span_of(&window->y, row.y);
        for (int64_t i = 0; i < row.count; i++) {
            const window_span x = span_of(&window->x, row.x + i);
            uint8_t *out = pixels->output_bytes + row.offset + i * pixels->output_stride;
            memset(out, 0, (size_t)image.channels);
            for (int64_t down = y.first; down < y.end; down++)
                for (int64_t across = x.first; across < x.end; across++)
                    keep_larger(out,
                                image.bytes +
                                    (y.origin + down * window->y.dilation) * image.y_stride +
                                    (x.origin + across * window->x.dilation) * image.x_stride,
                                image.channels);
        }
    }
}

/* Work on tensors of 8-bit integers, other than products. */
#include "kernels/cpu/bytes.h"
#include "kernels/cpu/window.h"

/* With its top bit flipped, a signed byte is an unsigned one that is 128 larger. */
INLINE vec load_centered(const uint8_t *from, int64_t left, bool is_signed, float zero_point) {
    ivec whole = load_bytes(from, left) ^ (is_signed ? 128 : 0);
    return __builtin_convertvector(whole, vec) - (zero_point + (is_signed ? 128.0F : 0));
}

void KERNEL(dequantize)(const void *from, berth_element type, int64_t count, berth_affine affine,
                        float *to) {
    const uint8_t *bytes = from;
    const bool is_signed = type == BERTH_I8;
    int64_t i = 0;
    _Pragma("GCC unroll 4") for (; i + LANES <= count; i += LANES)
        store(to + i, load_centered(bytes + i, LANES, is_signed, affine.zero_point) * affine.scale);
    if (i < count)
        store_first(to + i,
                    load_centered(bytes + i, count - i, is_signed, affine.zero_point) *
                        affine.scale,
                    (int)(count - i));
}

void KERNEL(quantize)(const float *from, int64_t count, berth_affine affine, berth_element type,
                      void *to) {
    uint8_t *bytes = to;
    int64_t i = 0;
    for (; i + 2 * LANES <= count && type == BERTH_U8; i += 2 * LANES)
        round_two_to_bytes(bytes + i, load(from + i) / affine.scale,
                           load(from + i + LANES) / affine.scale, affine.zero_point);
    for (; i < count; i += LANES)
        store_bytes(bytes + i,
                    round_to_bytes(load_some(from + i, count - i) / affine.scale, affine.zero_point,
                                   type == BERTH_I8 ? -128 : 0),
                    count - i);
}

/* A term of a sum, in steps of that sum. */
typedef struct term {
    const uint8_t *bytes;
    float factor, zero_point;
} term;

INLINE vec sum_at(term a, term b, int64_t i, int64_t left) {
    return load_centered(a.bytes + i, left, false, a.zero_point) * a.factor +
           load_centered(b.bytes + i, left, false, b.zero_point) * b.factor;
}

void KERNEL(add_bytes)(const uint8_t *a, const uint8_t *b, int64_t count,
                       const berth_affine affines[3], uint8_t *sum) {
    const term first = {a, affines[0].scale / affines[2].scale, affines[0].zero_point};
    const term second = {b, affines[1].scale / affines[2].scale, affines[1].zero_point};
    const float zero_point = affines[2].zero_point;
    int64_t i = 0;
    for (; i + 2 * LANES <= count; i += 2 * LANES)
        round_two_to_bytes(sum + i, sum_at(first, second, i, LANES),
                           sum_at(first, second, i + LANES, LANES), zero_point);
    for (; i < count; i += LANES)
        store_bytes(sum + i, round_to_bytes(sum_at(first, second, i, count - i), zero_point, 0),
                    count - i);
}

/* In each half of the table, an index visits the rows of 16 entries from its own down to the first,
 * so each row is kept as its difference from the one before. */
void KERNEL(look_up)(const uint8_t *from, int64_t count, const uint8_t *table, uint8_t *to) {
    typedef uint8_t bvec __attribute__((vector_size(sizeof(vec))));
    enum { ROW = 16, HALF = 128 };
    uint8_t changes[2 * HALF];
    for (int i = 0; i < 2 * HALF; i += HALF) {
        memcpy(changes + i, table + i, ROW);
        for (int j = i + ROW; j < i + HALF; j++)
            changes[j] = table[j] ^ table[j - ROW];
    }
    int64_t done = 0;
    for (; done + (int64_t)sizeof(vec) <= count; done += sizeof(vec)) {
        const bvec x = (bvec)load(from + done);
        bvec index = x & (HALF - 1);
        bvec low = {0};
        bvec high = {0};
        UNROLL
        for (int i = 0; i < HALF; i += ROW, index -= ROW) {
            low ^= (bvec)shuffle_bytes(changes + i, (vec)index);
            high ^= (bvec)shuffle_bytes(changes + HALF + i, (vec)index);
        }
        store(to + done, select_vec((ivec)(x < HALF), (vec)low, (vec)high));
    }
    for (; done < count; done++)
        to[done] = table[from[done]];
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

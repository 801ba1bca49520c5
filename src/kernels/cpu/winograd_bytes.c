/* Winograd's minimal filtering of bytes with 3x3 filters, in whole numbers and with exact results.
 *
 * The filter's transform is scaled to be whole: by 2 along an axis of four points, and by 24 along
 * one of six. Points then fit in 16 bits, and their products are summed modulo 2^32. An output is
 * therefore right if it still fits when it is multiplied by the even part of that scale, which
 * ops/integer_numerics.c makes sure of. */
#include "kernels/cpu/bytes.h"

enum { TAPS = 3, WIDEST = 6, SHORTS = 2 * LANES };
typedef int16_t svec __attribute__((vector_size(sizeof(vec))));

#define FOR_TILE_SHAPE(tiles, function, ...)                       \
    ((tiles)->points_x == 4   ? function(4, 4, tiles, __VA_ARGS__) \
     : (tiles)->points_y == 4 ? function(4, 6, tiles, __VA_ARGS__) \
                              : function(6, 6, tiles, __VA_ARGS__))

/* The first output of a tile. */
typedef struct tile_corner {
    int64_t y, x;
} tile_corner;

INLINE tile_corner corner_of(int ny, int nx, const berth_tiles *tiles, int64_t tile) {
    const int64_t across = berth_tiles_along(&tiles->window->x, nx);
    tile += tiles->first;
    return (tile_corner){tile / across * (ny - TAPS + 1), tile % across * (nx - TAPS + 1)};
}

INLINE void transform_input(int n, const svec *d, svec *out) {
    if (n == 4) {
        out[0] = d[0] - d[2];
        out[1] = d[2] + d[1];
        out[2] = d[2] - d[1];
        out[3] = d[3] - d[1];
        return;
    }
    const svec even[] = {d[4] - 4 * d[2], d[4] - d[2]};
    const svec odd[] = {d[3] - 4 * d[1], d[3] - d[1]};
    out[0] = even[1] + 4 * (d[0] - d[2]);
    out[1] = even[0] + odd[0];
    out[2] = even[0] - odd[0];
    out[3] = even[1] + 2 * odd[1];
    out[4] = even[1] - 2 * odd[1];
    out[5] = d[5] - d[3] - 4 * odd[1];
}

/* `pixels` lists the tile column by column, with NULL for padding. */
INLINE void transform_channels(int ny, int nx, const uint8_t *const *pixels, int64_t channel,
                               int64_t left, int16_t zero_point, float *points, int64_t stride) {
    svec half_done[WIDEST][WIDEST];
    for (int x = 0; x < nx; x++, pixels += ny) {
        svec column[WIDEST];
        UNROLL
        for (int y = 0; y < ny; y++)
            column[y] =
                pixels[y] ? (svec)load_shorts(pixels[y] + channel, left) - zero_point : (svec){0};
        transform_input(ny, column, half_done[x]);
    }
    for (int y = 0; y < ny; y++) {
        svec row[WIDEST];
        svec done[WIDEST];
        UNROLL
        for (int x = 0; x < nx; x++)
            row[x] = half_done[x][y];
        transform_input(nx, row, done);
        UNROLL
        for (int x = 0; x < nx; x++, points += stride)
            store((int16_t *)points + channel, (vec)done[x]);
    }
}

INLINE void transform_tiles(int ny, int nx, const berth_tiles *tiles,
                            const berth_feature_map *image, int16_t zero_point) {
    const berth_window *window = tiles->window;
    for (int64_t tile = 0; tile < tiles->count; tile++) {
        const tile_corner corner = corner_of(ny, nx, tiles, tile);
        const uint8_t *pixels[WIDEST * WIDEST];
        UNROLL
        for (int i = 0; i < ny * nx; i++) {
            const int64_t y = corner.y - window->y.before + i % ny;
            const int64_t x = corner.x - window->x.before + i / ny;
            const bool inside =
                (uint64_t)y < (uint64_t)window->y.input && (uint64_t)x < (uint64_t)window->x.input;
            pixels[i] = inside ? image->bytes + y * image->y_stride + x * image->x_stride : NULL;
        }
        float *points = tiles->points + tile * tiles->tile_stride;
        if (image->channels < SHORTS)
            transform_channels(ny, nx, pixels, 0, image->channels, zero_point, points,
                               tiles->point_stride);
        else /* The last vector may overlap the one before. */
            for (int64_t c = 0; c < image->channels; c += SHORTS)
                transform_channels(ny, nx, pixels, berth_min(c, image->channels - SHORTS), SHORTS,
                                   zero_point, points, tiles->point_stride);
    }
}

void KERNEL(winograd_byte_input)(const berth_tiles *tiles, const berth_feature_map *image,
                                 uint8_t zero_point) {
    FOR_TILE_SHAPE(tiles, transform_tiles, image, zero_point);
}

/* The last of six points has only a quarter of its scale, or it would not fit in 16 bits. */
INLINE void transform_output(int n, const uvec *p, uvec *out) {
    const uvec even = p[1] + p[2];
    const uvec odd = p[1] - p[2];
    if (n == 4) {
        out[0] = p[0] + even;
        out[1] = odd + p[3];
        return;
    }
    out[0] = p[0] + even + (p[3] + p[4]);
    out[1] = odd + 2 * (p[3] - p[4]);
    out[2] = even + 4 * (p[3] + p[4]);
    out[3] = odd + 8 * (p[3] - p[4]) + 4 * p[5];
}

INLINE ivec unscaled(int ny, int nx, uvec sums) {
    const uint32_t third = 0xaaaaaaab; /* modulo 2^32 */
    return (ivec)(sums * ((ny == 6 ? third : 1) * (nx == 6 ? third : 1))) >> (ny + nx - 6);
}

/* Copies, which a store of bytes is then known not to change. */
typedef struct byte_output {
    char *image;
    int64_t pixel_stride, row_stride;
    berth_epilogue epilogue;
    berth_integer_terms terms;
    float inverse_scale;
} byte_output;

/* The same arithmetic as in gemm_u8.c. */
INLINE void finish(const byte_output *out, ivec sums, vec scales, int64_t channel, int64_t offset,
                   int64_t left) {
    vec x = (vec)sums;
    if (out->terms.c_type != BERTH_I32)
        x = finish_vector(__builtin_convertvector(sums, vec) * scales, &out->epilogue, channel,
                          offset, left);
    if (out->terms.c_type == BERTH_U8)
        store_bytes((uint8_t *)out->image + offset,
                    round_to_bytes(x * out->inverse_scale, out->terms.c_affine.zero_point, 0),
                    left);
    else
        store_some((float *)out->image + offset, x, left);
}

INLINE void restore_channels(int ny, int nx, const float *points, int64_t stride, int64_t channel,
                             int64_t left, const byte_output *out, int64_t offset, int64_t height,
                             int64_t width) {
    uvec half_done[WIDEST][WIDEST];
    for (int y = 0; y < ny; y++) {
        uvec row[WIDEST];
        UNROLL
        for (int x = 0; x < nx; x++, points += stride)
            row[x] = (uvec)load(points + channel);
        transform_output(nx, row, half_done[y]);
    }
    const vec scales = scales_of(&out->terms, channel, left);
    for (int x = 0; x < width; x++, offset += out->pixel_stride) {
        uvec column[WIDEST];
        uvec done[WIDEST];
        UNROLL
        for (int y = 0; y < ny; y++)
            column[y] = half_done[y][x];
        transform_output(ny, column, done);
        UNROLL
        for (int y = 0; y < ny - TAPS + 1; y++)
            if (y < height)
                finish(out, unscaled(ny, nx, done[y]), scales, channel,
                       offset + y * out->row_stride + channel, left);
    }
}

INLINE void restore_tiles(int ny, int nx, const berth_tiles *tiles, int64_t channels,
                          const byte_output out) {
    const berth_window *window = tiles->window;
    for (int64_t tile = 0; tile < tiles->count; tile++) {
        const tile_corner corner = corner_of(ny, nx, tiles, tile);
        const int64_t height = berth_min(window->y.output - corner.y, ny - TAPS + 1);
        const int64_t width = berth_min(window->x.output - corner.x, nx - TAPS + 1);
        const int64_t offset = corner.y * out.row_stride + corner.x * out.pixel_stride;
        const float *points = tiles->points + tile * tiles->tile_stride;
        int64_t c = 0;
        for (; c + LANES <= channels; c += LANES)
            restore_channels(ny, nx, points, tiles->point_stride, c, LANES, &out, offset, height,
                             width);
        if (c < channels)
            restore_channels(ny, nx, points, tiles->point_stride, c, channels - c, &out, offset,
                             height, width);
        for (int64_t y = 0; y < height && activates_later(out.epilogue.activation); y++) {
            float *row = (float *)out.image + offset + y * out.row_stride;
            KERNEL(activate)(out.epilogue.activation, row, width, channels, out.pixel_stride);
        }
    }
}

void KERNEL(winograd_byte_output)(const berth_tiles *tiles, void *image, int64_t channels,
                                  int64_t pixel_stride, const berth_epilogue *epilogue,
                                  const berth_integer_terms *terms) {
    const byte_output out = {
        image,     pixel_stride, pixel_stride * tiles->window->x.output,
        *epilogue, *terms,       terms->c_type == BERTH_U8 ? 1 / terms->c_affine.scale : 1};
    FOR_TILE_SHAPE(tiles, restore_tiles, channels, out);
}

void KERNEL(winograd_byte_weights)(const berth_tiles *tiles, const float *taps, int64_t count) {
    static const float of_four[][TAPS] = {{2, 0, 0}, {1, 1, 1}, {1, -1, 1}, {0, 0, 2}};
    static const float of_six[][TAPS] = {{6, 0, 0}, {-4, -4, -4}, {-4, 4, -4},
                                         {1, 2, 4}, {1, -2, 4},   {0, 0, 6}};
    for (int point = 0; point < tiles->points_y * tiles->points_x; point++) {
        const float *down = (tiles->points_y == 4 ? of_four : of_six)[point / tiles->points_x];
        const float *across = (tiles->points_x == 4 ? of_four : of_six)[point % tiles->points_x];
        for (int64_t i = 0; i < count; i += LANES) {
            vec sum = splat(0);
            UNROLL
            for (int tap = 0; tap < TAPS * TAPS; tap++)
                sum += load(taps + tap * count + i) * (down[tap % TAPS] * across[tap / TAPS]);
            store(tiles->points + point * tiles->point_stride + i, sum);
        }
    }
}

/* Winograd's three transforms. With a plain product at each point, they filter each channel alone.
 */
#include "kernels/reference.h"

#include <string.h>

typedef struct tile_shape {
    int points_y, taps_y, points_x, taps_x;
} tile_shape;

/* The transforms magnify rounding about this much along an axis. */
static double growth(int points) {
    return points == 8 ? 8 : points == 6 ? 4 : 1;
}

/* A call may begin at any tile. */
static berth_tiles part_of(berth_tiles tiles, int64_t cut, int part) {
    tiles.first = part ? cut : 0;
    tiles.count = part ? tiles.count - cut : cut;
    tiles.points += tiles.first * tiles.tile_stride;
    tiles.passes += tiles.first;
    return tiles;
}

static void check_narrow_input(berth_tiles tiles, const berth_feature_map *image) {
    const float *wide = tiles.points;
    int64_t points = tiles.count * tiles.points_y * tiles.points_x;
    tiles.points = noise(points * tiles.point_stride);
    tiles.passes = fenced(tiles.count, sizeof *tiles.passes);
    tiles.pack = config->pack_a;
    tiles.balance = one_in(2) ? noise(image->channels) : NULL;
    kernels->winograd_input(&tiles, image);
    float *words = noise(i16_words(image->channels));
    for (int64_t offset = 0; offset < points * tiles.point_stride; offset += tiles.point_stride) {
        config->pack_a(wide + offset, 0, 1, image->channels, tiles.balance, words, 0);
        for (int64_t c = 0; c < image->channels; c++) {
            double expected = widened(words, 1, image->channels, c);
            double actual = widened(tiles.points + offset, 1, image->channels, c);
            assert_true(isfinite(expected) ? actual == expected : !isfinite(actual));
        }
    }
}

static bool has_finite_window(const berth_window *window, const berth_feature_map *image,
                              int64_t pixel) {
    for (int64_t tap = 0; tap < window->y.taps * window->x.taps; tap++)
        for (int64_t c = 0; c < image->channels; c++) {
            const float *x = tap_of(window, image, pixel, tap, c);
            if (x && !isfinite(*x))
                return false;
        }
    return true;
}

static void expect_pixel(const result *out, int64_t pixel_stride, const berth_tiles *tiles,
                         const berth_feature_map *image, const float *taps,
                         const berth_epilogue *epilogue, int64_t pixel) {
    const berth_window *window = tiles->window;
    int64_t count = window->y.taps * window->x.taps;
    bool finite = has_finite_window(window, image, pixel);
    for (int64_t channel = 0; channel < image->channels; channel++) {
        sum total = {0};
        for (int64_t tap = 0; tap < count; tap++) {
            const float *x = tap_of(window, image, pixel, tap, channel);
            int64_t by_column = tap % window->x.taps * window->y.taps + tap / window->x.taps;
            sum_add(&total, x ? (double)*x * taps[by_column * tiles->point_stride + channel] : 0);
        }
        total.magnitude = sqrt((double)count) * growth(tiles->points_y) * growth(tiles->points_x);
        expect_finished(out, pixel * pixel_stride + channel, epilogue, channel, total);
        /* In a whole convolution, such a window spoils every channel. */
        if (!finite)
            result_allow(out, pixel * pixel_stride + channel);
    }
}

/* Returns whether outputs remain. */
static bool run_pass(berth_tiles tiles, const berth_feature_map *image, const float *weights,
                     const result *out, int64_t pixel_stride, const berth_epilogue *epilogue) {
    int64_t cut = between(0, tiles.count);
    for (int i = 0; i < 2; i++) {
        berth_tiles part = part_of(tiles, cut, i);
        kernels->winograd_input(&part, image);
    }
    if (!tiles.later_pass && config && one_in(4))
        check_narrow_input(tiles, image);
    for (int64_t i = 0; i < tiles.count * tiles.tile_stride; i++)
        tiles.points[i] *= weights[i % tiles.tile_stride];
    for (int i = 0; i < 2; i++) {
        berth_tiles part = part_of(tiles, cut, i);
        kernels->winograd_output(&part, out->data, image->channels, pixel_stride, epilogue);
    }
    for (int64_t i = 0; i < tiles.count; i++)
        if (tiles.passes[i].remaining)
            return true;
    return false;
}

void check_winograd(void) {
#define LIST_SHAPE(points_y, taps_y, points_x, taps_x) {points_y, taps_y, points_x, taps_x},
    static const tile_shape shapes[] = {BERTH_EACH_TILE_SHAPE(LIST_SHAPE)};
    tile_shape shape = shapes[between(0, COUNT(shapes) - 1)];
    berth_window window;
    window.y = random_axis(shape.taps_y, 1, PICK(1, 1, 2), 12);
    window.x = random_axis(shape.taps_x, 1, PICK(1, 1, 2, 3), 16);
    int64_t channels = one_in(3) ? kernels->vector * between(1, 2) : between(1, 37);
    int64_t padded = berth_round_up(channels, kernels->vector);
    int64_t tile_floats = shape.points_y * shape.points_x * padded;
    int64_t count =
        berth_tiles_along(&window.y, shape.points_y) * berth_tiles_along(&window.x, shape.points_x);
    berth_feature_map image = random_image(&window, channels, false);
    const float *taps = noise(shape.taps_y * shape.taps_x * padded);

    berth_tiles weights = {.window = &window,
                           .points_y = shape.points_y,
                           .points_x = shape.points_x,
                           .points = noise(tile_floats),
                           .point_stride = padded,
                           .tile_stride = tile_floats};
    kernels->winograd_weights(&weights, taps, padded);
    berth_tiles tiles = weights;
    tiles.count = count;
    tiles.points = noise(count * tile_floats);
    tiles.passes = fenced(count, sizeof *tiles.passes);
    tiles.zeros = memset(noise(channels), 0, (size_t)channels * sizeof(float));

    int64_t pixels = window.y.output * window.x.output;
    int64_t pixel_stride = channels + PICK(0, 3);
    result out = result_new((pixels - 1) * pixel_stride + channels);
    berth_epilogue epilogue = random_epilogue(&out, channels, true);
    for (int64_t pixel = 0; pixel < pixels; pixel++)
        expect_pixel(&out, pixel_stride, &tiles, &image, taps, &epilogue, pixel);
    while (run_pass(tiles, &image, weights.points, &out, pixel_stride, &epilogue))
        tiles.later_pass = true;
    result_check(&out);
}

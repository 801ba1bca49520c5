/* The loops of a product whose rows and columns are runs of 32-bit words. A panel holds word 0 of
 * each column, then word 1, and so on. The file that includes this first defines:
 *
 *   multiply_words(a, b, sum)  adds the product of each lane's two words to the sum
 *   FLOAT_SUMS                 whether sums are floats, and not integers
 *   EXTRA_COLUMN_WORDS         that follow a column's own in a panel
 *   BYTE_RESULTS               whether it may be asked for them
 *   panel_terms                a struct for what begin_panel prepares
 *
 * It then defines the three functions that are declared below. */
#ifndef BERTH_KERNELS_CPU_GEMM_TILES_H
#define BERTH_KERNELS_CPU_GEMM_TILES_H

#include "kernels/cpu/bytes.h"

/* Any 32 bits. Its type is the one that vectors are loaded from. */
typedef float word;

enum {
    TILE_ROWS = 6,
    STEPS = 4, /* of the depth, in each turn of the inner loop */
    LINE = 64,
    /* Enough for two tiles to fetch all of the next panel. A short tile is often alone, and does
       twice as many; a single row reads straight on, which the hardware foresees. */
    PREFETCHES = (STEPS * PANEL * sizeof(float) / 2 + LINE - 1) / LINE,
};

/* A walk down one panel, tile by tile. */
typedef struct strip {
    vec bias[PANEL_VECTORS];
    panel_terms terms;
    const char *a;
    const word *b;
    const float *addend;
    char *c;
    int64_t a_stride; /* in bytes */
    int64_t c_stride;
    int64_t depth;
    bool to_bytes;
    float inverse_scale, zero_point; /* of those */
    int64_t columns;
    int64_t whole_turns, last_steps;
    berth_function activation;
    uintptr_t ahead; /* what to prefetch, which may lie past the end of `b` */
    uintptr_t ahead_step;
} strip;

/* `extra` points to the panel's extra words. */
INLINE void begin_panel(strip *s, const berth_gemm *gemm, int64_t column, int64_t vectors,
                        const word *extra);
/* What the sums of a tile's vector v start from. */
INLINE vec first_sum(const strip *s, int v);
/* Turns a tile's sums into floats that include the bias. */
INLINE void end_sums(const strip *s, vec *sums, int rows, int vectors);

INLINE int64_t result_bytes(const strip *s) {
    return BYTE_RESULTS && s->to_bytes ? 1 : (int64_t)sizeof(float);
}

/* A row of bytes need not be aligned. */
INLINE vec splat_word(const char *from) {
    word x = 0;
    memcpy(&x, from, sizeof x);
    return splat(x);
}

/* Rows are reached from two pointers, which leaves registers for the rest. */
INLINE void multiply_step(vec *sums, int rows, int vectors, const char *upper, const char *lower,
                          int64_t stride, const word *b) {
    vec weights[PANEL_VECTORS];
    UNROLL
    for (int v = 0; v < vectors; v++)
        weights[v] = load(b + v * LANES);
    UNROLL
    for (int i = 0; i < rows * vectors; i++) {
        int row = i / vectors;
        sums[i] = multiply_words(splat_word((row < 3 ? upper : lower) + row % 3 * stride),
                                 weights[i % vectors], sums[i]);
    }
}

INLINE void prefetch_tile(const float *row, int64_t stride, int rows, int vectors, bool write) {
    UNROLL for (int r = 0; r < rows; r++, row += stride) {
        UNROLL
        for (int v = 0; v < vectors; v++)
            if (v * LANES * sizeof(float) % LINE == 0)
                write ? __builtin_prefetch(row + v * LANES, 1)
                      : __builtin_prefetch(row + v * LANES);
    }
}

/* Hides a stride from the compiler, which would otherwise keep every row's address on the stack. */
INLINE int64_t opaque(int64_t value) {
    __asm__ volatile("" : "+r"(value));
    return value;
}

/* `last` floats are wanted of each row's last vector. */
INLINE void finish_tile(const strip *s, vec *sums, int rows, int vectors, int64_t last, char *c,
                        const float *addend) {
    const int64_t stride = opaque(s->c_stride);
    if (addend) {
        UNROLL
        for (int i = 0; i < rows * vectors; i++)
            sums[i] += load_some(addend + i / vectors * stride + i % vectors * LANES,
                                 (i + 1) % vectors ? LANES : last);
    }
    activate_now(sums, rows * vectors, &s->activation);
    if (result_bytes(s) == 1) {
        UNROLL
        for (int i = 0; i < rows * vectors; i++)
            store_bytes((uint8_t *)c + i / vectors * stride + i % vectors * LANES,
                        round_to_bytes(sums[i] * s->inverse_scale, s->zero_point, 0),
                        (i + 1) % vectors ? LANES : last);
        return;
    }
    UNROLL
    for (int i = 0; i < rows * vectors; i++)
        store_some((float *)c + i / vectors * stride + i % vectors * LANES, sums[i],
                   (i + 1) % vectors ? LANES : last);
}

static __attribute__((noinline)) void finish_ragged_tile(const strip *s, vec *sums, int rows,
                                                         int vectors) {
    for (int r = 0; r < rows; r++)
        for (int v = 0; v < vectors; v++) {
            int64_t offset = r * s->c_stride + v * LANES;
            finish_tile(s, &sums[r * vectors + v], 1, 1, s->columns - v * LANES,
                        s->c + offset * result_bytes(s), s->addend ? s->addend + offset : NULL);
        }
}

INLINE vec add_sums(vec a, vec b) {
    return FLOAT_SUMS ? a + b : (vec)((uvec)a + (uvec)b);
}

INLINE void multiply_tile(strip *s, int rows, int vectors) {
    /* Too few sums would each wait for its own last result, so steps take turns among copies. */
    const int copies = rows * vectors > 6 ? 1 : rows * vectors > 2 ? 2 : 4;
    vec sums[TILE_ROWS * PANEL_VECTORS];
    UNROLL
    for (int i = 0; i < copies * rows * vectors; i++)
        sums[i] = i < rows * vectors ? first_sum(s, i % vectors) : splat(0);
    if (result_bytes(s) > 1)
        prefetch_tile((const float *)s->c, opaque(s->c_stride), rows, vectors, true);
    if (s->addend)
        prefetch_tile(s->addend, opaque(s->c_stride), rows, vectors, false);

    const int64_t stride = s->a_stride;
    const char *upper = s->a;
    const char *lower = rows > 3 ? upper + 3 * stride : upper;
    const word *b = s->b;
    const int prefetches = rows == 1 ? 0 : rows <= 4 ? 2 * PREFETCHES : PREFETCHES;
    uintptr_t ahead = s->ahead;
    for (int64_t turns = s->whole_turns; turns > 0; turns--) {
        UNROLL
        for (int i = 0; i < prefetches; i++)
            __builtin_prefetch((const void *)(ahead + (uintptr_t)i * LINE), 0, 2);
        ahead += s->ahead_step;
        UNROLL
        for (int i = 0; i < STEPS;
             i++, b += vectors * LANES, upper += sizeof(word), lower += sizeof(word))
            multiply_step(sums + i % copies * rows * vectors, rows, vectors, upper, lower, stride,
                          b);
    }
    s->ahead = ahead;
    UNROLL
    for (int i = rows * vectors; i < copies * rows * vectors; i++)
        sums[i % (rows * vectors)] = add_sums(sums[i % (rows * vectors)], sums[i]);
    _Pragma("GCC unroll 1") for (int64_t k = s->last_steps; k > 0; k--, b += vectors * LANES,
                                                                   upper += sizeof(word),
                                                                   lower += sizeof(word))
        multiply_step(sums, rows, vectors, upper, lower, stride, b);

    end_sums(s, sums, rows, vectors);
    if (s->columns == vectors * LANES) {
        finish_tile(s, sums, rows, vectors, LANES, s->c, s->addend);
        return;
    }
    vec spilled[TILE_ROWS * PANEL_VECTORS];
    UNROLL
    for (int i = 0; i < rows * vectors; i++)
        spilled[i] = sums[i];
    finish_ragged_tile(s, spilled, rows, vectors);
}

INLINE void multiply_tiles(strip *s, int64_t count, int rows, int vectors) {
    for (; count > 0; count--) {
        multiply_tile(s, rows, vectors);
        s->a += rows * s->a_stride;
        s->c += rows * s->c_stride * result_bytes(s);
        if (s->addend)
            s->addend += rows * s->c_stride;
    }
}

typedef void tile_function(strip *s, int64_t count);

/* Widths past the panel's are never called, and compile to nothing. */
#define DEFINE_TILE(rows, vectors)                                                      \
    static void tile_##rows##_##vectors(strip *s, int64_t count) {                      \
        if ((vectors) <= PANEL_VECTORS)                                                 \
            multiply_tiles(s, count, rows, (vectors) <= PANEL_VECTORS ? (vectors) : 1); \
    }
#define NAME_TILE(rows, vectors) tile_##rows##_##vectors,
/* clang-format off */
#define EACH_HEIGHT(X, vectors) \
    X(1, vectors) X(2, vectors) X(3, vectors) X(4, vectors) X(5, vectors) X(6, vectors)
#define EACH_TILE(X) EACH_HEIGHT(X, 1) EACH_HEIGHT(X, 2) EACH_HEIGHT(X, 3) EACH_HEIGHT(X, 4)
/* clang-format on */

EACH_TILE(DEFINE_TILE)

/* `words` of each row and column are multiplied. */
static void multiply(const berth_gemm *gemm, int64_t words) {
    static tile_function *const tiles[] = {EACH_TILE(NAME_TILE)};
    const int64_t panel_words = words + EXTRA_COLUMN_WORDS;
    /* Tiles are of nearly equal height: a short one can't keep the multipliers busy. */
    const int64_t count = berth_divide_up(gemm->rows, TILE_ROWS);
    const int64_t height = gemm->rows / count;
    const int64_t taller = gemm->rows % count;
    const berth_epilogue *epilogue = &gemm->epilogue;
    strip s;
    s.b = gemm->b;
    s.a_stride = gemm->a_stride;
    s.depth = gemm->depth;
    s.to_bytes = BYTE_RESULTS && gemm->integers.c_type == BERTH_U8;
    s.inverse_scale = s.to_bytes ? 1 / gemm->integers.c_affine.scale : 1;
    s.zero_point = gemm->integers.c_affine.zero_point;
    s.c_stride = gemm->c_stride;
    s.whole_turns = words / STEPS;
    s.last_steps = words % STEPS;
    s.activation = epilogue->activation;
    s.ahead_step = (uintptr_t)berth_divide_up(STEPS * PANEL * sizeof(float), count);
    for (int64_t column = 0; column < gemm->columns; column += PANEL) {
        s.columns = berth_min(gemm->columns - column, PANEL);
        int64_t vectors = berth_divide_up(s.columns, LANES);
        for (int64_t v = 0; v < vectors; v++)
            s.bias[v] = epilogue->bias
                            ? load_some(epilogue->bias + column + v * LANES, s.columns - v * LANES)
                            : splat(0);
        begin_panel(&s, gemm, column, vectors, s.b + words * vectors * LANES);
        const word *next_panel = s.b + panel_words * vectors * LANES;
        s.ahead = (uintptr_t)next_panel;
        s.a = gemm->a;
        s.c = (char *)gemm->c + column * result_bytes(&s);
        s.addend = epilogue->addend ? epilogue->addend + column : NULL;
        tile_function *const *of_width = tiles + (vectors - 1) * TILE_ROWS;
        if (taller)
            of_width[height](&s, taller);
        of_width[height - 1](&s, count - taller);
        s.b = next_panel;
    }
    if (activates_later(epilogue->activation))
        KERNEL(activate)(epilogue->activation, gemm->c, gemm->rows, gemm->columns, gemm->c_stride);
}

#endif

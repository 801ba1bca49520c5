/* Conversions between fp32 and the 16-bit floats, which round to the nearest, and ties to even. */
#include "kernels/cpu/variant.h"

typedef uint16_t short_vec __attribute__((vector_size(sizeof(vec) / 2)));

enum { FLOAT_BIAS = 127, HALF_BIAS = 15, HALF_SHIFT = 23 - 10, HALF_INFINITY = 0x7c00 };

INLINE uvec choose(ivec mask, uvec yes, uvec no) {
    return (uvec)select_vec(mask, (vec)yes, (vec)no);
}

/* Drops `bits` low bits. */
INLINE uvec round_off(uvec x, int bits) {
    return (x + ((1U << (bits - 1)) - 1) + (x >> bits & 1)) >> bits;
}

INLINE vec from_float16(uvec half) {
    uvec magnitude = half & 0x7fff;
    uvec normal = (magnitude << HALF_SHIFT) + ((FLOAT_BIAS - HALF_BIAS) << 23);
    uvec denormal = (uvec)(__builtin_convertvector((ivec)magnitude, vec) * 0x1p-24F);
    uvec bits = choose(magnitude >= HALF_INFINITY, normal | 0x7f800000,
                       choose(magnitude < 0x400, denormal, normal));
    return (vec)(bits | (half & 0x8000) << 16);
}

INLINE uvec to_float16(vec x) {
    vec magnitude = abs_vec(x);
    uvec normal = round_off((uvec)magnitude - ((FLOAT_BIAS - HALF_BIAS) << 23), HALF_SHIFT);
    /* The last place of 0.5 is the step of float16's denormals, so the addition rounds. */
    uvec denormal = (uvec)(magnitude + 0.5F) & 0x7ff;
    uvec special = choose(magnitude >= 0, (uvec){0} + HALF_INFINITY, (uvec){0} + 0x7fff);
    return choose(magnitude < 65520, choose(magnitude < 0x1p-14F, denormal, normal), special) |
           ((uvec)x >> 16 & 0x8000);
}

INLINE vec from_bfloat16(uvec half) {
    return (vec)(half << 16);
}

INLINE uvec to_bfloat16(vec x) {
    return choose(abs_vec(x) >= 0, round_off((uvec)x, 16), (uvec)x >> 16 | 0x40);
}

/* Whole vectors, and then what is left. Each pointer is to its type's elements. */
#define DEFINE_CONVERSIONS(name)                                                                  \
    INLINE void widen_some_##name(const uint16_t *from, int64_t count, float *to) {               \
        short_vec halves = {0};                                                                   \
        memcpy(&halves, from, (size_t)count * sizeof *from);                                      \
        store_some(to, from_##name(__builtin_convertvector(halves, uvec)), count);                \
    }                                                                                             \
    INLINE void narrow_some_##name(const float *from, int64_t count, uint16_t *to) {              \
        short_vec halves = __builtin_convertvector(to_##name(load_some(from, count)), short_vec); \
        memcpy(to, &halves, (size_t)count * sizeof *to);                                          \
    }                                                                                             \
    DEFINE_ROW(widen_##name, widen_some_##name, uint16_t, float)                                  \
    DEFINE_ROW(narrow_##name, narrow_some_##name, float, uint16_t)

#define DEFINE_ROW(function, some, from_type, to_type)                                   \
    static void function(const void *from, int64_t count, void *to) {                    \
        int64_t i = 0;                                                                   \
        for (; i + LANES <= count; i += LANES)                                           \
            some((const from_type *)from + i, LANES, (__typeof__(to_type) *)to + i);     \
        if (i < count)                                                                   \
            some((const from_type *)from + i, count - i, (__typeof__(to_type) *)to + i); \
    }

DEFINE_CONVERSIONS(float16)
DEFINE_CONVERSIONS(bfloat16)

static const struct {
    berth_element from, to;
    void (*row)(const void *from, int64_t count, void *to);
} conversions[] = {
    {BERTH_F16, BERTH_F32, widen_float16},
    {BERTH_F32, BERTH_F16, narrow_float16},
    {BERTH_BF16, BERTH_F32, widen_bfloat16},
    {BERTH_F32, BERTH_BF16, narrow_bfloat16},
};

bool KERNEL(convert)(const berth_map *map) {
    for (size_t i = 0; i < BERTH_COUNT_OF(conversions); i++) {
        if (conversions[i].from != map->input_types[0] || conversions[i].to != map->output_type)
            continue;
        int64_t from_step =
            map->inputs->row_stride * (int64_t)berth_element_bytes(conversions[i].from);
        int64_t to_step = map->output.row_stride * (int64_t)berth_element_bytes(conversions[i].to);
        for (int64_t row = 0; row < map->rows; row++)
            conversions[i].row((const char *)map->inputs->data + row * from_step, map->columns,
                               (char *)map->output.data + row * to_step);
        return true;
    }
    return false;
}

/* Conversions between float and float16, for code that has no instruction for them. */
#ifndef BERTH_BASE_FLOAT16_H
#define BERTH_BASE_FLOAT16_H

#include <stddef.h>
#include <stdint.h>

static inline float berth_half_to_float(uint16_t half) {
    uint32_t exponent = (half >> 10) & 0x1fU;
    uint32_t fraction = half & 0x3ffU;
    float magnitude = (float)fraction * (1.0F / (1 << 24));
    if (exponent != 0) {
        uint32_t bits = (exponent == 0x1f ? 0xff : exponent + 127 - 15) << 23 | fraction << 13;
        __builtin_memcpy(&magnitude, &bits, sizeof magnitude);
    }
    return half & 0x8000 ? -magnitude : magnitude;
}

/* To the nearest, and of two to the even one. */
static inline uint16_t berth_float_to_half(float x) {
    uint32_t bits = 0;
    __builtin_memcpy(&bits, &x, sizeof x);
    uint32_t sign = bits >> 16 & 0x8000;
    float magnitude = __builtin_fabsf(x);
    if (!(magnitude < 65520))
        return (uint16_t)(sign | (magnitude > 0 ? 0x7c00 : 0x7fff));
    if (magnitude < 0x1p-14F)
        return (uint16_t)(sign | (uint32_t)__builtin_rintf(magnitude * 0x1p24F));
    bits = (bits & 0x7fffffff) - ((127 - 15) << 23);
    return (uint16_t)(sign | (bits + 0xfff + (bits >> 13 & 1)) >> 13);
}

#endif

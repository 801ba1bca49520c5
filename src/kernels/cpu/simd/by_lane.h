/* Partial vectors and bytes, where no instruction is worth naming. */

INLINE vec load_first(const float *from, int count) {
    vec v = {0};
    UNROLL
    for (int i = 0; i < LANES - 1; i++)
        if (i < count)
            v[i] = from[i];
    return v;
}

INLINE void store_first(float *to, vec v, int count) {
    UNROLL
    for (int i = 0; i < LANES - 1; i++)
        if (i < count)
            to[i] = v[i];
}

typedef uint8_t lane_bytes __attribute__((vector_size(LANES)));

INLINE ivec widen_bytes(const uint8_t *from) {
    lane_bytes bytes;
    memcpy(&bytes, from, sizeof bytes);
    return __builtin_convertvector(bytes, ivec);
}

INLINE vec widen_to_shorts(const uint8_t *from) {
    typedef uint16_t shorts __attribute__((vector_size(sizeof(vec))));
    uint8_t bytes __attribute__((vector_size(2 * LANES)));
    memcpy(&bytes, from, sizeof bytes);
    return (vec) __builtin_convertvector(bytes, shorts);
}

INLINE void narrow_to_bytes(uint8_t *to, ivec x) {
    lane_bytes bytes = __builtin_convertvector(x, lane_bytes);
    memcpy(to, &bytes, sizeof bytes);
}

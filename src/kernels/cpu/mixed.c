/* Functions of each element that involve integers or booleans. Operands are widened a block at a
 * time, to float or to 64 bits, so that each function is written once; the compiler vectorises the
 * loops. */
#include "kernels/cpu/variant.h"

enum { BLOCK = 256 };

#define EACH_INTEGER(X)  \
    X(BERTH_U8, uint8_t) \
    X(BERTH_BOOL, uint8_t) X(BERTH_I8, int8_t) X(BERTH_I32, int32_t) X(BERTH_I64, int64_t)

typedef struct operand {
    const void *data;
    berth_element type_tag;
    bool repeats;
} operand;

#define WIDEN(tag, type)                                          \
    case tag:                                                     \
        for (int64_t i = 0; i < distinct; i++)                    \
            out[i] = (__typeof__(*out))((const type *)x.data)[i]; \
        break;

static void to_floats(operand x, int64_t count, float *restrict out) {
    int64_t distinct = x.repeats ? 1 : count;
    switch (x.type_tag) {
        EACH_INTEGER(WIDEN)
    default:
        memcpy(out, x.data, (size_t)distinct * sizeof *out);
    }
    for (int64_t i = distinct; i < count; i++)
        out[i] = out[0];
}

static void to_integers(operand x, int64_t count, int64_t *restrict out) {
    int64_t distinct = x.repeats ? 1 : count;
    switch (x.type_tag) {
        EACH_INTEGER(WIDEN)
    default:
        for (int64_t i = 0; i < distinct; i++) {
            float value = ((const float *)x.data)[i];
            out[i] = value > -0x1p63F && value < 0x1p63F ? (int64_t)value : INT64_MIN;
        }
    }
    for (int64_t i = distinct; i < count; i++)
        out[i] = out[0];
}

static void from_integers(const int64_t *restrict in, int64_t count, berth_element type,
                          void *out) {
#define NARROW(tag, narrow)                 \
    if (type == (tag))                      \
        for (int64_t i = 0; i < count; i++) \
            ((narrow *)out)[i] = (narrow)((tag) == BERTH_BOOL ? in[i] != 0 : in[i]);
    EACH_INTEGER(NARROW)
}

#define FOR_EACH(result)                \
    for (int64_t i = 0; i < count; i++) \
        a[i] = (int64_t)(result);       \
    return true

/* Sums and products wrap around, as ORT's do. */
static bool combine_integers(berth_function_kind kind, int64_t count, int64_t *restrict a,
                             const int64_t *restrict b, const int64_t *restrict c) {
    for (int64_t i = 0; i < count && (kind == BERTH_DIVIDE || kind == BERTH_MODULO); i++)
        if (b[i] == 0)
            return false;
    switch (kind) {
    case BERTH_NEGATE:
        FOR_EACH(0 - (uint64_t)a[i]);
    case BERTH_ABS:
        FOR_EACH(a[i] < 0 ? 0 - (uint64_t)a[i] : (uint64_t)a[i]);
    case BERTH_ADD:
        FOR_EACH((uint64_t)a[i] + (uint64_t)b[i]);
    case BERTH_SUBTRACT:
        FOR_EACH((uint64_t)a[i] - (uint64_t)b[i]);
    case BERTH_MULTIPLY:
        FOR_EACH((uint64_t)a[i] * (uint64_t)b[i]);
    case BERTH_DIVIDE:
        FOR_EACH(b[i] == -1 ? 0 - (uint64_t)a[i] : (uint64_t)(a[i] / b[i]));
    case BERTH_MODULO:
        FOR_EACH(berth_floored_modulo(a[i], b[i]));
    case BERTH_MIN:
        FOR_EACH(berth_min(a[i], b[i]));
    case BERTH_MAX:
        FOR_EACH(berth_max(a[i], b[i]));
    case BERTH_EQUAL:
        FOR_EACH(a[i] == b[i]);
    case BERTH_LESS:
        FOR_EACH(a[i] < b[i]);
    case BERTH_LESS_OR_EQUAL:
        FOR_EACH(a[i] <= b[i]);
    case BERTH_AND:
        FOR_EACH((a[i] != 0) & (b[i] != 0));
    case BERTH_OR:
        FOR_EACH((a[i] | b[i]) != 0);
    case BERTH_XOR:
        FOR_EACH((a[i] != 0) != (b[i] != 0));
    case BERTH_WHERE:
        FOR_EACH(a[i] ? b[i] : c[i]);
    default:
        return true;
    }
}

static bool map_integers(berth_function_kind kind, const operand *in, int64_t count,
                         berth_element type, void *out) {
    int64_t wide[3][BLOCK];
    for (int i = 0; i < berth_function_arity(kind); i++)
        to_integers(in[i], count, wide[i]);
    if (!combine_integers(kind, count, wide[0], wide[1], wide[2]))
        return false;
    from_integers(wide[0], count, type, out);
    return true;
}

/* Through 32 bits, which every instruction set converts to in vectors. */
static void truncate_floats(operand x, int64_t count, berth_element type, void *out) {
    float reals[BLOCK];
    int32_t wholes[BLOCK];
    to_floats(x, count, reals);
    for (int64_t i = 0; i < count; i += LANES) {
        vec real = load_some(reals + i, count - i);
        ivec fits = (real >= -0x1p31F) & (real < 0x1p31F);
        store(wholes + i, (vec) __builtin_convertvector(select_vec(fits, real, splat(0)), ivec));
    }
    if (type == BERTH_I32)
        memcpy(out, wholes, (size_t)count * sizeof *wholes);
    else
        for (int64_t i = 0; i < count; i++)
            ((uint8_t *)out)[i] = (uint8_t)wholes[i];
}

static void compare_floats(berth_function_kind kind, const operand *in, int64_t count,
                           uint8_t *restrict out) {
    float a[BLOCK];
    float b[BLOCK];
    to_floats(in[0], count, a);
    to_floats(in[1], count, b);
    for (int64_t i = 0; i < count; i++)
        out[i] = (uint8_t)(kind == BERTH_CAST    ? a[i] != b[i]
                           : kind == BERTH_EQUAL ? a[i] == b[i]
                           : kind == BERTH_LESS  ? a[i] < b[i]
                                                 : a[i] <= b[i]);
}

static void choose_floats(const operand *in, int64_t count, float *out) {
    float wide[3][BLOCK];
    for (int i = 0; i < 3; i++)
        to_floats(in[i], count, wide[i]);
    for (int64_t i = 0; i < count; i += LANES)
        store_some(out + i,
                   select_vec(load_some(wide[0] + i, count - i) != 0,
                              load_some(wide[1] + i, count - i), load_some(wide[2] + i, count - i)),
                   count - i);
}

static void *element_at(berth_matrix matrix, berth_element type, int64_t row, int64_t column) {
    int64_t index = row * matrix.row_stride + column * matrix.column_stride;
    return (char *)matrix.data + index * (int64_t)berth_element_bytes(type);
}

bool KERNEL(map_mixed)(const berth_map *map) {
    berth_function_kind kind = map->function.kind;
    /* Stands in for the operands that a function lacks: a cast to boolean compares with it. */
    const operand zero = {&(float){0}, BERTH_F32, true};
    for (int64_t row = 0; row < map->rows; row++)
        for (int64_t column = 0; column < map->columns; column += BLOCK) {
            int64_t count = berth_min(map->columns - column, BLOCK);
            operand in[3];
            for (int i = 0; i < 3; i++)
                in[i] = zero;
            for (int i = 0; i < berth_function_arity(kind); i++)
                in[i] = (operand){element_at(map->inputs[i], map->input_types[i], row, column),
                                  map->input_types[i], map->inputs[i].column_stride == 0};
            void *out = element_at(map->output, map->output_type, row, column);
            if (map->output_type == BERTH_F32 && kind == BERTH_CAST)
                to_floats(in[0], count, out);
            else if (map->output_type == BERTH_F32)
                choose_floats(in, count, out);
            else if (map->output_type == BERTH_BOOL && in[0].type_tag == BERTH_F32)
                compare_floats(kind, in, count, out);
            else if (map->output_type != BERTH_I64 && in[0].type_tag == BERTH_F32)
                truncate_floats(in[0], count, map->output_type, out);
            else if (!map_integers(kind, in, count, map->output_type, out))
                return false;
        }
    return true;
}

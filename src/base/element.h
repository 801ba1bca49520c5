/* The types of a tensor's elements, numbered as in ONNX. */
#ifndef BERTH_BASE_ELEMENT_H
#define BERTH_BASE_ELEMENT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* The constant, its number, the name, the bits, NumPy's letter for the kind (boolean, integer,
 * unsigned or float), and the format of Python's buffers, which is empty where NumPy lacks it. */
/* clang-format off */
#define BERTH_EACH_ELEMENT(X)                              \
    X(BERTH_F32,         1, "float32",          32, 'f', "f") \
    X(BERTH_U8,          2, "uint8",             8, 'u', "B") \
    X(BERTH_I8,          3, "int8",              8, 'i', "b") \
    X(BERTH_U16,         4, "uint16",           16, 'u', "H") \
    X(BERTH_I16,         5, "int16",            16, 'i', "h") \
    X(BERTH_I32,         6, "int32",            32, 'i', "i") \
    X(BERTH_I64,         7, "int64",            64, 'i', "l") \
    X(BERTH_BOOL,        9, "bool",              8, 'b', "?") \
    X(BERTH_F16,        10, "float16",          16, 'f', "e") \
    X(BERTH_F64,        11, "float64",          64, 'f', "d") \
    X(BERTH_U32,        12, "uint32",           32, 'u', "I") \
    X(BERTH_U64,        13, "uint64",           64, 'u', "L") \
    X(BERTH_BF16,       16, "bfloat16",         16, 'f', "")  \
    X(BERTH_E4M3FN,     17, "float8_e4m3fn",     8, 'f', "")  \
    X(BERTH_E4M3FNUZ,   18, "float8_e4m3fnuz",   8, 'f', "")  \
    X(BERTH_E5M2,       19, "float8_e5m2",       8, 'f', "")  \
    X(BERTH_E5M2FNUZ,   20, "float8_e5m2fnuz",   8, 'f', "")  \
    X(BERTH_U4,         21, "uint4",             4, 'u', "")  \
    X(BERTH_I4,         22, "int4",              4, 'i', "")
/* clang-format on */

#define BERTH_ELEMENT_CONSTANT(constant, number, ...) constant = (number),
typedef enum berth_element {
    /* Any that is not listed, such as a string. */
    BERTH_OTHER_ELEMENT,
    BERTH_EACH_ELEMENT(BERTH_ELEMENT_CONSTANT) BERTH_ELEMENT_END
} berth_element;

typedef struct berth_element_info {
    const char *name;
    size_t bits;
    size_t size; /* in bytes; 0 where several share one */
    char kind;
    const char *format;
} berth_element_info;

#define BERTH_ELEMENT_ROW(constant, number, name, bits, kind, format)                 \
    case constant: {                                                                  \
        static const berth_element_info row = {name, bits, (bits) / 8, kind, format}; \
        return &row;                                                                  \
    }

/* By ONNX's number. NULL for a type that is not listed. */
static inline const berth_element_info *berth_element_describe(int32_t type) {
    switch (type) {
        BERTH_EACH_ELEMENT(BERTH_ELEMENT_ROW)
    default:
        return NULL;
    }
}

/* 0 for a type that is not listed. */
static inline size_t berth_element_bits(int32_t type) {
    const berth_element_info *element = berth_element_describe(type);
    return element ? element->bits : 0;
}

/* 0 for a type that is not listed, or whose elements have no addresses of their own. */
static inline size_t berth_element_bytes(int32_t type) {
    return berth_element_bits(type) / 8;
}

/* Of `count` elements side by side. */
static inline size_t berth_elements_bytes(int32_t type, size_t count) {
    return (count * berth_element_bits(type) + 7) / 8;
}

/* How many whole elements fit. 0 for a type that is not listed. */
static inline size_t berth_elements_in(int32_t type, size_t bytes) {
    const berth_element_info *element = berth_element_describe(type);
    return element ? bytes * 8 / element->bits : 0;
}

static inline bool berth_element_is_float(int32_t type) {
    const berth_element_info *element = berth_element_describe(type);
    return element && element->kind == 'f';
}

/* The command, the server and the Python package take these. */
static inline bool berth_element_is_in_numpy(int32_t type) {
    const berth_element_info *element = berth_element_describe(type);
    return element && *element->format;
}

/* Among NumPy's types. BERTH_OTHER_ELEMENT where there is none. */
static inline int32_t berth_element_find(char kind, size_t size) {
    for (int32_t type = 0; type < BERTH_ELEMENT_END; type++)
        if (berth_element_is_in_numpy(type) && berth_element_describe(type)->kind == kind &&
            berth_element_bytes(type) == size)
            return type;
    return BERTH_OTHER_ELEMENT;
}

#endif

#include "npy.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MAGIC "\x93NUMPY"

enum { MAGIC_SIZE = 6, PREFIX_SIZE = 10, MAX_HEADER = 1024, HEADER_ALIGNMENT = 64 };
/* IEEE 754's 16-bit floats. */
enum { HALF_SIGN = 0x8000, HALF_INFINITY = 0x7c00, HALF_ONE = 0x400, HALF_LEAST_EXPONENT = -24 };

static double from_half(uint64_t half) {
    int exponent = (int)(half & HALF_INFINITY) / HALF_ONE;
    uint64_t fraction = half % HALF_ONE;
    double size = ldexp((double)(fraction + (exponent ? HALF_ONE : 0)),
                        HALF_LEAST_EXPONENT + (exponent ? exponent - 1 : 0));
    if ((half & HALF_INFINITY) == HALF_INFINITY)
        size = fraction ? NAN : INFINITY;
    return half & HALF_SIGN ? -size : size;
}

static uint64_t to_half(double value) {
    uint64_t sign = signbit(value) ? HALF_SIGN : 0;
    if (!(fabs(value) < 65520))
        return sign | HALF_INFINITY | (isnan(value) ? HALF_ONE / 2 : 0);
    int exponent = ilogb(fmax(fabs(value), 0x1p-14)) + 14;
    return sign | (exponent * HALF_ONE + llrint(ldexp(fabs(value), 24 - exponent)));
}

uint64_t berth_element_load_bits(int32_t type, const void *data, size_t index) {
    const berth_element_info *element = berth_element_describe(type);
    uint64_t bits = 0;
    memcpy(&bits, (const char *)data + index * element->size, element->size);
    unsigned unused = 64 - 8 * (unsigned)element->size;
    return element->kind == 'i' ? (uint64_t)((int64_t)(bits << unused) >> unused) : bits;
}

double berth_element_get(int32_t type, const void *data, size_t index) {
    const berth_element_info *element = berth_element_describe(type);
    union {
        uint64_t bits;
        float single;
        double wide;
    } value = {berth_element_load_bits(type, data, index)};
    if (element->kind != 'f')
        return element->kind == 'i' ? (double)(int64_t)value.bits : (double)value.bits;
    return element->size == 2   ? from_half(value.bits)
           : element->size == 4 ? value.single
                                : value.wide;
}

static bool set_integer(int32_t type, void *data, size_t index, uint64_t bits, bool negative) {
    const berth_element_info *element = berth_element_describe(type);
    memcpy((char *)data + index * element->size, &bits, element->size);
    return berth_element_load_bits(type, data, index) == bits &&
           (element->kind != 'b' || bits <= 1) &&
           (berth_element_get(type, data, index) < 0) == negative;
}

bool berth_element_set(int32_t type, void *data, size_t index, double value) {
    const berth_element_info *element = berth_element_describe(type);
    char *to = (char *)data + index * element->size;
    if (element->kind != 'f')
        return value >= -0x1p63 && value < 0x1p64 && value == trunc(value) &&
               set_integer(type, data, index,
                           value < 0 ? (uint64_t)(int64_t)value : (uint64_t)value, value < 0);
    if (element->size == 2)
        memcpy(to, &(uint64_t){to_half(value)}, element->size);
    else
        memcpy(to, element->size == 4 ? (void *)&(float){(float)value} : &value, element->size);
    return true;
}

bool berth_npy_recognise(const uint8_t *bytes, size_t size) {
    return size >= MAGIC_SIZE && memcmp(bytes, MAGIC, MAGIC_SIZE) == 0;
}

typedef struct npy_header {
    int32_t type;
    bool big_endian, fortran_order;
    size_t rank, size;
    int64_t dims[BERTH_MAX_TENSOR_RANK + 1];
} npy_header;

/* What follows a key of the header's dictionary, or "". */
static const char *value_of(const char *dictionary, const char *key) {
    const char *found = strstr(dictionary, key);
    return found ? found + strlen(key) + strspn(found + strlen(key), "'\": ") : "";
}

static berth_status read_header(const uint8_t *bytes, size_t size, npy_header *header) {
    size_t start = size > MAGIC_SIZE && bytes[MAGIC_SIZE] > 1 ? PREFIX_SIZE + 2 : PREFIX_SIZE;
    size_t length = 0;
    if (size >= start)
        memcpy(&length, bytes + MAGIC_SIZE + 2, start - MAGIC_SIZE - 2);
    if (length == 0 || length > size - start)
        return BERTH_FAIL(BERTH_INVALID_ARGUMENT, "its header is cut short");
    char text[MAX_HEADER] = "";
    memcpy(text, bytes + start, length < sizeof text ? length : sizeof text - 1);
    header->size = start + length;

    const char *type = value_of(text, "descr");
    if (*type && strchr("<>|=", *type) && type[1])
        header->type = berth_element_find(type[1], strtoul(type + 2, NULL, 10));
    if (!header->type)
        return BERTH_FAIL(BERTH_UNSUPPORTED, "its type, %.*s, is not a plain number",
                          (int)strcspn(type, "'\","), type);
    header->big_endian = *type == '>';
    header->fortran_order = *value_of(text, "fortran_order") == 'T';
    const char *next = value_of(text, "shape");
    for (char *end = NULL; *next && *next != ')' && header->rank < BERTH_COUNT_OF(header->dims);) {
        header->dims[header->rank] = strtoll(next + 1, &end, 10);
        header->rank += end != next + 1;
        next = end + strspn(end, "L ");
    }
    return *next ? BERTH_OK : BERTH_FAIL(BERTH_INVALID_ARGUMENT, "its header has no shape");
}

/* Where the element that is `index` in C's order stands in Fortran's. */
static size_t fortran_index(const npy_header *header, size_t index) {
    size_t found = 0;
    for (size_t axis = header->rank; axis-- > 0; index /= (size_t)header->dims[axis])
        found = found * (size_t)header->dims[axis] + index % (size_t)header->dims[axis];
    return found;
}

berth_status berth_npy_read(const uint8_t *bytes, size_t size, const berth_tensor_info *declared,
                            berth_tensor_info *tensor) {
    npy_header header = {0};
    BERTH_TRY(read_header(bytes, size, &header));
    BERTH_TRY(berth_shape_apply(declared, header.dims, header.rank, tensor));
    const berth_element_info *wanted = berth_element_describe(declared->type);
    size_t count = berth_elements_in(declared->type, tensor->size);
    size_t each = berth_element_describe(header.type)->size;
    if (count > (size - header.size) / each)
        return BERTH_FAIL(BERTH_INVALID_ARGUMENT, "it ends before the last of its %zu elements",
                          count);
    if (!(tensor->data = malloc(tensor->size + 1)))
        return BERTH_NO_MEMORY();
    bytes += header.size;
    if (header.type == declared->type && !header.big_endian && !header.fortran_order) {
        memcpy(tensor->data, bytes, tensor->size);
        return BERTH_OK;
    }
    for (size_t i = 0; i < count; i++) {
        const uint8_t *from = bytes + each * (header.fortran_order ? fortran_index(&header, i) : i);
        uint8_t element[sizeof(uint64_t)];
        for (size_t byte = 0; byte < each; byte++)
            element[byte] = from[header.big_endian ? each - 1 - byte : byte];
        double value = berth_element_get(header.type, element, 0);
        bool integers = berth_element_describe(header.type)->kind != 'f' && wanted->kind != 'f';
        if (!(integers ? set_integer(declared->type, tensor->data, i,
                                     berth_element_load_bits(header.type, element, 0), value < 0)
                       : berth_element_set(declared->type, tensor->data, i, value)))
            return BERTH_FAIL(BERTH_INVALID_ARGUMENT, "element %zu is %.20g, but \"%s\" is %s", i,
                              value, declared->name, wanted->name);
    }
    return BERTH_OK;
}

berth_status berth_npy_write(const char *path, const berth_tensor_info *tensor) {
    const berth_element_info *element = berth_element_describe(tensor->type);
    char header[MAX_HEADER] = MAGIC "\1";
    char *end = header + PREFIX_SIZE;
    end += sprintf(end, "{'descr': '<%c%zu', 'fortran_order': False, 'shape': (", element->kind,
                   element->size);
    for (int32_t i = 0; i < tensor->rank; i++)
        end += sprintf(end, "%" PRId64 ",", tensor->dims[i]);
    end += sprintf(end, ")}%*s\n",
                   HEADER_ALIGNMENT - 1 - (int)(end + 2 - header) % HEADER_ALIGNMENT, "");
    size_t size = (size_t)(end - header);
    memcpy(header + MAGIC_SIZE + 2, &(uint16_t){(uint16_t)(size - PREFIX_SIZE)}, 2);

    FILE *file = fopen(path, "wb");
    bool written = file && fwrite(header, size, 1, file) == 1 &&
                   (tensor->size == 0 || fwrite(tensor->data, tensor->size, 1, file) == 1);
    if ((file && fclose(file) != 0) || !written)
        return BERTH_FAIL(BERTH_SYSTEM_ERROR, "cannot write %s: %s", path, strerror(errno));
    return BERTH_OK;
}

/* NumPy's .npy files, and single elements of any type. */
#ifndef BERTH_CLI_NPY_H
#define BERTH_CLI_NPY_H

#include "serve/shape.h"

bool berth_npy_recognise(const uint8_t *bytes, size_t size);
/* Takes either byte order and either order of axes, and converts to the declared type unless that
 * would change a whole number. The caller frees tensor->data, also on failure. */
berth_status berth_npy_read(const uint8_t *bytes, size_t size, const berth_tensor_info *declared,
                            berth_tensor_info *tensor);
berth_status berth_npy_write(const char *path, const berth_tensor_info *tensor);

/* An integer exactly, with its sign extended. A double rounds one beyond 2^53. */
uint64_t berth_element_load_bits(int32_t type, const void *data, size_t index);
double berth_element_get(int32_t type, const void *data, size_t index);
/* False where the type has no such value. Floats are rounded. */
bool berth_element_set(int32_t type, void *data, size_t index, double value);

#endif

/* All that differs between the CUDA and HIP back ends. */
#ifndef BERTH_BACKENDS_GPU_VENDOR_H
#define BERTH_BACKENDS_GPU_VENDOR_H

#include "backends/gpu/device.h"
#include "backends/handle_types.h"

struct berth_gpu_vendor {
    const char *name;
    uint32_t pci_id;
    /* A successful import consumes the fd. Otherwise it must stay open while the import lives. */
    bool takes_fd;
    /* It opens a semaphore by its name too. */
    bool takes_semaphore_names;
    /* Opens the library. False if it is not installed, or too old. */
    bool (*load)(berth_gpu_driver *driver);
    /* Fills in the device's abilities. False if our kernels cannot run on it. */
    bool (*describe)(berth_gpu *gpu);
    /* Makes the GPU current on this thread, and then puts back what was. */
    int (*enter)(berth_gpu *gpu, int *saved);
    void (*leave)(const berth_gpu *gpu, int saved);
    int (*copy)(const berth_gpu *gpu, void *to, const void *from, size_t size, void *stream);
    berth_status (*load_module)(const berth_gpu *gpu, const berth_gpu_code *code, void **module);
};

extern const berth_gpu_vendor berth_cuda_vendor, berth_hip_vendor;

typedef struct berth_gpu_symbol {
    const char *name;
    size_t offset; /* of its pointer in the table */
} berth_gpu_symbol;

/* Fills in a table from the first of the libraries, a list that ends in NULL, that opens. */
berth_status berth_gpu_symbols_load(const char *const *libraries, const berth_gpu_symbol *symbols,
                                    size_t count, void *table);
/* 0 for one that the driver does not know. */
int berth_gpu_attribute(const berth_gpu *gpu, int attribute);

/* Compiles with the hipRTC that goes with that runtime. The caller frees. */
berth_status berth_hip_compile(const berth_gpu_driver *runtime, const char *source,
                               const char *architecture, char **binary);

#endif

#include "conformance/ort/suite.h"

#include <math.h>

const OrtEpDevice *ep_device;
OrtExternalResourceImporter *importer;
bool has_streams, on_gpu;

OrtStatus *import_memory(int type, void *native, size_t size, size_t offset,
                         OrtExternalMemoryHandle **handle) {
    OrtExternalMemoryDescriptor desc = {ORT_API_VERSION, type, native, size, offset};
    return interop->ImportMemory(importer, &desc, handle);
}

shared_memory share_memory(size_t size) {
    shared_memory shared = {.memory = make_memory(NULL, size)};
    shared.data = berth_memory_data(shared.memory);
    berth_handle fd = -1;
    assert_ok(berth_memory_export(shared.memory, BERTH_MEMORY_OPAQUE_NATIVE, &fd));
    assert_ort(import_memory(HOST_FD, BERTH_ORT_FD(fd), size, 0, &shared.handle));
    assert_int_equal(close_handle((int)fd), 0);
    return shared;
}

void release_shared_memory(shared_memory shared) {
    interop->ReleaseExternalMemoryHandle(shared.handle);
    berth_memory_release(shared.memory);
}

OrtStatus *create_tensor(const OrtExternalMemoryHandle *handle, ONNXTensorElementDataType type,
                         const int64_t *dims, size_t rank, size_t offset, OrtValue **tensor) {
    OrtExternalTensorDescriptor desc = {ORT_API_VERSION, type, dims, rank, offset};
    return interop->CreateTensorFromMemory(importer, handle, &desc, tensor);
}

static OrtValue *make_view(const OrtExternalMemoryHandle *handle, size_t offset,
                           ONNXTensorElementDataType type, const int64_t dims[4]) {
    OrtValue *tensor = NULL;
    assert_ort(create_tensor(handle, type, dims, 4, offset, &tensor));
    return tensor;
}

OrtValue *make_input(const OrtExternalMemoryHandle *handle, size_t offset, int64_t batch) {
    return make_view(handle, offset, ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT,
                     (const int64_t[]){batch, CHANNELS, SIDE, SIDE});
}

OrtValue *make_output(const OrtExternalMemoryHandle *handle, size_t offset, int64_t batch) {
    return make_view(handle, offset, ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT,
                     (const int64_t[]){batch, 1, RESULT_SIDE, RESULT_SIDE});
}

OrtValue *make_bytes(const OrtExternalMemoryHandle *handle, size_t offset, int64_t size) {
    return make_view(handle, offset, ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT8,
                     (const int64_t[]){1, 1, 1, size});
}

OrtValue *make_host_tensor(void *data, int64_t batch) {
    OrtMemoryInfo *host = NULL;
    OrtValue *tensor = NULL;
    assert_ort(ort->CreateCpuMemoryInfo(OrtDeviceAllocator, OrtMemTypeDefault, &host));
    assert_ort(ort->CreateTensorWithDataAsOrtValue(
        host, data, (size_t)batch * IMAGE_FLOATS * sizeof(float),
        (const int64_t[]){batch, CHANNELS, SIDE, SIDE}, 4, ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT,
        &tensor));
    ort->ReleaseMemoryInfo(host);
    return tensor;
}

void *data_of(const OrtValue *tensor) {
    const void *data = NULL;
    assert_ort(ort->GetTensorData(tensor, &data));
    return (void *)data;
}

size_t size_of(const OrtValue *tensor) {
    size_t size = 0;
    assert_ort(ort->GetTensorSizeInBytes(tensor, &size));
    return size;
}

void fill_frame(void *data, uint64_t frame, int64_t batch) {
    uint64_t seed = random_next(&frame);
    for (int64_t i = 0; i < batch * IMAGE_FLOATS; i++)
        ((float *)data)[i] = (float)random_below(&seed, 201) / 100 - 1;
}

OrtValue *run_reference(OrtSession *reference, const char *output, uint64_t frame, int64_t batch) {
    float *input = calloc((size_t)batch * IMAGE_FLOATS, sizeof *input);
    require(input);
    fill_frame(input, frame, batch);
    OrtValue *x = make_host_tensor(input, batch);
    OrtValue *y = NULL;
    assert_ort(ort->Run(reference, NULL, (const char *[]){"x"}, (const OrtValue *[]){x}, 1, &output,
                        1, &y));
    ort->ReleaseValue(x);
    free(input);
    return y;
}

void assert_result(OrtSession *reference, const char *output, uint64_t frame, int64_t batch,
                   const void *result) {
    OrtValue *y = run_reference(reference, output, frame, batch);
    const float *expected = data_of(y);
    double error = 0;
    double norm = 0;
    for (size_t i = 0, count = size_of(y) / sizeof(float); i < count; i++) {
        error += pow(((const float *)result)[i] - expected[i], 2);
        norm += pow(expected[i], 2);
    }
    ort->ReleaseValue(y);
    if (!(sqrt(error) < 1e-4 * sqrt(norm)))
        fail_msg("frame %d is off by %g", (int)frame, sqrt(error / norm));
}

OrtStatus *run_model(OrtSession *session, const OrtRunOptions *options, const OrtValue *x,
                     OrtValue *y) {
    return ort->Run(session, options, (const char *[]){"x"}, &x, 1, (const char *[]){"y"}, 1, &y);
}

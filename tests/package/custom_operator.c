/* A library for SessionOptions.register_custom_ops_library. Its test.Answer gives 42. */
#include <onnxruntime_c_api.h>

static const OrtApi *ort;

static const char *name(const OrtCustomOp *op) {
    (void)op;
    return "Answer";
}

static const char *provider(const OrtCustomOp *op) {
    (void)op;
    return NULL;
}

static size_t one(const OrtCustomOp *op) {
    (void)op;
    return 1;
}

static ONNXTensorElementDataType floats(const OrtCustomOp *op, size_t index) {
    (void)op, (void)index;
    return ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT;
}

static OrtCustomOpInputOutputCharacteristic required(const OrtCustomOp *op, size_t index) {
    (void)op, (void)index;
    return INPUT_OUTPUT_REQUIRED;
}

static OrtMemType memory_type(const OrtCustomOp *op, size_t index) {
    (void)op, (void)index;
    return OrtMemTypeDefault;
}

static void *create(const OrtCustomOp *op, const OrtApi *api, const OrtKernelInfo *info) {
    (void)op, (void)api, (void)info;
    return NULL;
}

static void destroy(void *kernel) {
    (void)kernel;
}

static void compute(void *kernel, OrtKernelContext *context) {
    (void)kernel;
    OrtValue *output = NULL;
    void *data = NULL;
    if (!ort->KernelContext_GetOutput(context, 0, (int64_t[]){1}, 1, &output) &&
        !ort->GetTensorMutableData(output, &data))
        *(float *)data = 42;
}

__attribute__((visibility("default"))) OrtStatus *RegisterCustomOps(OrtSessionOptions *options,
                                                                    const OrtApiBase *base);
OrtStatus *RegisterCustomOps(OrtSessionOptions *options, const OrtApiBase *base) {
    static const OrtCustomOp answer = {
        .version = 13, /* later ones need more functions */
        .CreateKernel = create,
        .GetName = name,
        .GetExecutionProviderType = provider,
        .GetInputType = floats,
        .GetInputTypeCount = one,
        .GetOutputType = floats,
        .GetOutputTypeCount = one,
        .GetInputCharacteristic = required,
        .GetOutputCharacteristic = required,
        .GetInputMemoryType = memory_type,
        .KernelCompute = compute,
        .KernelDestroy = destroy,
    };
    ort = base->GetApi(ORT_API_VERSION);
    OrtCustomOpDomain *domain = NULL;
    OrtStatus *status = ort->CreateCustomOpDomain("test", &domain);
    if (!status)
        status = ort->CustomOpDomain_Add(domain, &answer);
    return status ? status : ort->AddCustomOpDomain(options, domain);
}

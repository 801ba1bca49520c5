/* Direct3D 12 writes a frame, a model turns it into its negative in place, and Direct3D reads the
 * result. One shared fence orders all three.
 *
 * The model takes "frame" to "result", both float of shape 1, 4, 64, 64. DEVICE is a GPU, which
 * imports a shared buffer, or cpu-stream, which works in a buffer that the CPU can see. */
#include "renderer.h"

#include <berth/ort.h>

#include <onnxruntime_c_api.h>
#include <stdio.h>
#include <string.h>

enum { ORT_LIBRARY = 1, PLUGIN, MODEL, DEVICE, ARGUMENTS };
enum { FRAMES = 20 };

static const OrtApi *ort;
static const OrtInteropApi *interop;

typedef struct inference {
    OrtEnv *env;
    const OrtEpDevice *device;
    OrtSession *session;
    OrtExternalResourceImporter *importer;
    OrtSyncStream *stream;
    OrtRunOptions *options;
    OrtExternalSemaphoreHandle *fence;
    OrtValue *frame, *result;
} inference;

static void check(OrtStatus *status) {
    if (status)
        die("ONNX Runtime", ort->GetErrorMessage(status));
}

static const char *metadata(const OrtEpDevice *device, const char *key) {
    return ort->GetKeyValue(ort->EpDevice_EpMetadata(device), key);
}

static const OrtEpDevice *find_device(const OrtEnv *env, const wchar_t *wide_name) {
    char name[32];
    (void)snprintf(name, sizeof name, "%ls", wide_name);
    const OrtEpDevice *const *devices;
    size_t count;
    check(ort->GetEpDevices(env, &devices, &count));
    for (size_t i = 0; i < count; i++)
        if (metadata(devices[i], "device") && strcmp(metadata(devices[i], "device"), name) == 0)
            return devices[i];
    die(name, "there is no such device");
}

static void open_session(inference *self, wchar_t **argv) {
    HMODULE library = LoadLibraryW(argv[ORT_LIBRARY]);
    void *get_base = library ? (void *)GetProcAddress(library, "OrtGetApiBase") : NULL;
    ort = get_base ? ((const OrtApiBase *(*)(void))get_base)()->GetApi(ORT_API_VERSION) : NULL;
    if (!ort)
        die("ONNX Runtime", "cannot load version 1.24 or later from that path");
    interop = ort->GetInteropApi();
    check(ort->CreateEnv(ORT_LOGGING_LEVEL_ERROR, "d3d12", &self->env));
    check(ort->RegisterExecutionProviderLibrary(self->env, "berth", argv[PLUGIN]));
    self->device = find_device(self->env, argv[DEVICE]);
    OrtSessionOptions *options;
    check(ort->CreateSessionOptions(&options));
    check(ort->SessionOptionsAppendExecutionProvider_V2(options, self->env, &self->device, 1, NULL,
                                                        NULL, 0));
    check(ort->CreateSession(self->env, argv[MODEL], options, &self->session));
    ort->ReleaseSessionOptions(options);
    check(interop->CreateExternalResourceImporterForDevice(self->device, &self->importer));
    check(ort->CreateSyncStreamForEpDevice(self->device, NULL, &self->stream));
    check(ort->CreateRunOptions(&self->options));
    check(ort->AddRunConfigEntry(self->options, "disable_synchronize_execution_providers", "1"));
    ort->RunOptionsSetSyncStream(self->options, self->stream);
}

/* The text is "luid:" and then its bytes, in their own order. NULL for a device that has none. */
static const LUID *read_luid(const OrtEpDevice *device, LUID *luid) {
    const char *text = metadata(device, "luid");
    if (!text)
        return NULL;
    uint64_t bytes = _byteswap_uint64(strtoull(text + strlen("luid:"), NULL, 16));
    return memcpy(luid, &bytes, sizeof *luid);
}

static void import_buffer(inference *self, const renderer *direct3d, bool shared) {
    OrtExternalMemoryDescriptor desc = {
        ORT_API_VERSION,
        shared ? ORT_EXTERNAL_MEMORY_HANDLE_TYPE_D3D12_RESOURCE : BERTH_ORT_MEMORY_HOST_ALLOCATION,
        shared ? renderer_share_buffer(direct3d) : renderer_map_buffer(direct3d), BUFFER_SIZE, 0};
    OrtExternalMemoryHandle *memory;
    check(interop->ImportMemory(self->importer, &desc, &memory));
    if (shared)
        CloseHandle(desc.native_handle);
    OrtExternalTensorDescriptor view = {ORT_API_VERSION, ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT,
                                        (const int64_t[]){1, CHANNELS, SIDE, SIDE}, 4, 0};
    check(interop->CreateTensorFromMemory(self->importer, memory, &view, &self->frame));
    view.offset_bytes = FRAME_SIZE;
    check(interop->CreateTensorFromMemory(self->importer, memory, &view, &self->result));
    interop->ReleaseExternalMemoryHandle(memory);
}

static void import_fence(inference *self, const renderer *direct3d) {
    OrtExternalSemaphoreDescriptor desc = {ORT_API_VERSION, ORT_EXTERNAL_SEMAPHORE_D3D12_FENCE,
                                           renderer_share_fence(direct3d)};
    check(interop->ImportSemaphore(self->importer, &desc, &self->fence));
    CloseHandle(desc.native_handle);
}

/* The fence rises by three for each frame: drawn, computed, read. */
static void run_frame(inference *self, const renderer *direct3d, int number) {
    static float frame[FRAME_FLOATS];
    for (int i = 0; i < FRAME_FLOATS; i++)
        frame[i] = (float)(number * FRAME_FLOATS + i + 1);
    uint64_t drawn = 3 * (uint64_t)number + 1;
    renderer_draw(direct3d, frame, drawn);

    check(interop->WaitSemaphore(self->importer, self->fence, self->stream, drawn));
    check(ort->Run(self->session, self->options, (const char *[]){"frame"},
                   (const OrtValue *[]){self->frame}, 1, (const char *[]){"result"}, 1,
                   &self->result));
    check(interop->SignalSemaphore(self->importer, self->fence, self->stream, drawn + 1));

    const float *result = renderer_read(direct3d, drawn + 1);
    for (int i = 0; i < FRAME_FLOATS; i++)
        if (result[i] != -frame[i])
            die("the result", "is not the negative of its frame");
}

static void close_session(const inference *self) {
    ort->ReleaseRunOptions(self->options);
    ort->ReleaseSyncStream(self->stream);
    ort->ReleaseValue(self->frame);
    ort->ReleaseValue(self->result);
    interop->ReleaseExternalSemaphoreHandle(self->fence);
    interop->ReleaseExternalResourceImporter(self->importer);
    ort->ReleaseSession(self->session);
    ort->ReleaseEnv(self->env);
}

int wmain(int argc, wchar_t **argv);

int wmain(int argc, wchar_t **argv) {
    if (argc != ARGUMENTS)
        die("usage", "d3d12_example ORT PLUGIN MODEL DEVICE");
    inference self = {0};
    open_session(&self, argv);
    bool shared;
    check(interop->CanImportMemory(self.importer, ORT_EXTERNAL_MEMORY_HANDLE_TYPE_D3D12_RESOURCE,
                                   &shared));
    renderer *direct3d = renderer_open(read_luid(self.device, &(LUID){0}), shared);
    import_buffer(&self, direct3d, shared);
    import_fence(&self, direct3d);
    for (int number = 0; number < FRAMES; number++)
        run_frame(&self, direct3d, number);
    printf("%d frames were right, in a buffer that is %s\n", FRAMES,
           shared ? "shared" : "visible to the CPU");
    close_session(&self);
    renderer_close(direct3d);
    return EXIT_SUCCESS;
}

/* Vulkan draws a frame in the GPU's memory, a model turns it into its negative there, and Vulkan
 * reads the result. One exported timeline orders all three. Prints the frames per second.
 *
 * The model takes "frame" to "result", both uint8 of shape 1, HEIGHT, WIDTH, 4. The ways are:
 *   shared  as above
 *   early   the same, but each wait is queued before its signal
 *   staged  through pinned memory of the host, for comparison */
#include "renderer.h"

#include <berth/berth.h>
#include <berth/ort.h>

#include <dlfcn.h>
#include <onnxruntime_c_api.h>
#include <string.h>
#include <time.h>

#define CHECK(call) ((call) == BERTH_OK ? (void)0 : die(#call, berth_last_error()))

enum { ORT_LIBRARY = 1, PLUGIN, MODEL, DEVICE, WAY, WIDTH, HEIGHT, FRAMES, ARGUMENTS };
enum { WARM_UP = 5 };

static const OrtApi *ort;
static const OrtInteropApi *interop;

typedef struct inference {
    OrtEnv *env;
    const OrtEpDevice *device;
    OrtSession *session;
    OrtExternalResourceImporter *importer;
    OrtSyncStream *stream;
    OrtRunOptions *options;
    OrtExternalSemaphoreHandle *timeline;
    /* In place of Vulkan's timeline, where that cannot be exported. The host then passes it on. */
    berth_semaphore *relay;
    /* The frame and the result: where Vulkan has them, and on the GPU if that is elsewhere. */
    OrtValue *shared[2], *staged[2];
    OrtAllocator *allocator;
} inference;

static void check(OrtStatus *status) {
    if (status)
        die("ONNX Runtime", ort->GetErrorMessage(status));
}

static const char *metadata(const OrtEpDevice *device, const char *key) {
    return ort->GetKeyValue(ort->EpDevice_EpMetadata(device), key);
}

static void open_session(inference *self, char **argv) {
    void *library = dlopen(argv[ORT_LIBRARY], RTLD_NOW);
    __typeof__(OrtGetApiBase) *get_base = library ? dlsym(library, "OrtGetApiBase") : NULL;
    if (!get_base)
        die("ONNX Runtime", dlerror());
    ort = get_base()->GetApi(ORT_API_VERSION);
    interop = ort->GetInteropApi();
    check(ort->CreateEnv(ORT_LOGGING_LEVEL_ERROR, "vulkan", &self->env));
    check(ort->RegisterExecutionProviderLibrary(self->env, "berth", argv[PLUGIN]));
    const OrtEpDevice *const *devices;
    size_t count;
    check(ort->GetEpDevices(self->env, &devices, &count));
    for (size_t i = 0; i < count; i++)
        if (metadata(devices[i], "device") && !strcmp(metadata(devices[i], "device"), argv[DEVICE]))
            self->device = devices[i];
    if (!self->device)
        die(argv[DEVICE], "there is no such device");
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

static void import_frames(inference *self, const renderer *vulkan, const int64_t dims[4],
                          bool staged) {
    const ONNXTensorElementDataType bytes = ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT8;
    size_t size;
    int fd = renderer_export_memory(vulkan, &size);
    OrtExternalMemoryDescriptor desc = {ORT_API_VERSION, BERTH_ORT_MEMORY_OPAQUE_FD,
                                        BERTH_ORT_FD(fd), size, 0};
    OrtExternalMemoryHandle *memory;
    check(interop->ImportMemory(self->importer, &desc, &memory));
    berth_handle_close(fd);
    check(ort->CreateAllocator(self->session,
                               ort->EpDevice_MemoryInfo(self->device, OrtDeviceMemoryType_DEFAULT),
                               &self->allocator));
    for (int i = 0; i < 2; i++) {
        OrtExternalTensorDescriptor view = {ORT_API_VERSION, bytes, dims, 4,
                                            (size_t)(i * dims[1] * dims[2] * dims[3])};
        check(interop->CreateTensorFromMemory(self->importer, memory, &view, &self->shared[i]));
        if (staged)
            check(ort->CreateTensorAsOrtValue(self->allocator, dims, 4, bytes, &self->staged[i]));
    }
    interop->ReleaseExternalMemoryHandle(memory);
}

static void import_timeline(inference *self, const renderer *vulkan) {
    berth_handle fd = renderer_export_timeline(vulkan);
    if (fd < 0) {
        CHECK(berth_semaphore_create(BERTH_TIMELINE, &self->relay));
        CHECK(berth_semaphore_export(self->relay, &fd));
    }
    OrtExternalSemaphoreDescriptor desc = {ORT_API_VERSION, BERTH_ORT_SEMAPHORE_TIMELINE_FD,
                                           BERTH_ORT_FD(fd)};
    check(interop->ImportSemaphore(self->importer, &desc, &self->timeline));
    berth_handle_close(fd);
}

static void copy(const inference *self, const OrtValue *from, OrtValue *to) {
    if (from && to)
        check(ort->CopyTensors(self->env, &from, &to, self->stream, 1));
}

static void queue_model(inference *self, uint64_t drawn) {
    OrtValue **tensors = self->staged[0] ? self->staged : self->shared;
    check(interop->WaitSemaphore(self->importer, self->timeline, self->stream, drawn));
    copy(self, self->shared[0], self->staged[0]);
    check(ort->Run(self->session, self->options, (const char *[]){"frame"},
                   (const OrtValue *[]){tensors[0]}, 1, (const char *[]){"result"}, 1,
                   &tensors[1]));
    copy(self, self->staged[1], self->shared[1]);
    check(interop->SignalSemaphore(self->importer, self->timeline, self->stream, drawn + 1));
}

static void run_frame(inference *self, const renderer *vulkan, uint32_t number, bool early) {
    uint32_t color = number * 0x9E3779B1U;
    uint64_t drawn = 2 * (uint64_t)number + 1;
    if (early)
        queue_model(self, drawn);
    renderer_draw(vulkan, color, drawn);
    if (!early)
        queue_model(self, drawn);
    if (self->relay) {
        renderer_finish(vulkan);
        CHECK(berth_semaphore_signal(self->relay, drawn));
        CHECK(berth_semaphore_wait(self->relay, drawn + 1, BERTH_FOREVER));
    }
    if (renderer_read(vulkan, self->relay ? drawn : drawn + 1) != ~color)
        die("the result", "is not the negative of its frame");
}

static void close_session(const inference *self) {
    ort->ReleaseRunOptions(self->options);
    ort->ReleaseSyncStream(self->stream);
    for (int i = 0; i < 2; i++) {
        ort->ReleaseValue(self->shared[i]);
        ort->ReleaseValue(self->staged[i]);
    }
    ort->ReleaseAllocator(self->allocator);
    interop->ReleaseExternalSemaphoreHandle(self->timeline);
    interop->ReleaseExternalResourceImporter(self->importer);
    ort->ReleaseSession(self->session);
    ort->ReleaseEnv(self->env);
    berth_semaphore_release(self->relay);
}

static double seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

int main(int argc, char **argv) {
    if (argc != ARGUMENTS)
        die("usage",
            "vulkan_gpu_example ORT PLUGIN MODEL DEVICE shared|early|staged WIDTH HEIGHT FRAMES");
    const int64_t dims[] = {1, strtol(argv[HEIGHT], NULL, 10), strtol(argv[WIDTH], NULL, 10), 4};
    uint32_t frames = (uint32_t)strtoul(argv[FRAMES], NULL, 10);
    bool staged = strcmp(argv[WAY], "staged") == 0;
    inference self = {0};
    open_session(&self, argv);
    berth_device *device;
    CHECK(berth_device_find(argv[DEVICE], &device));
    renderer *vulkan = renderer_open(berth_device_id(device, BERTH_DEVICE_UUID),
                                     (size_t)(dims[1] * dims[2] * dims[3]), staged);
    import_frames(&self, vulkan, dims, staged);
    import_timeline(&self, vulkan);

    double start = 0;
    for (uint32_t number = 0; number < WARM_UP + frames; number++) {
        start = number == WARM_UP ? seconds() : start;
        run_frame(&self, vulkan, number, strcmp(argv[WAY], "early") == 0);
    }
    printf("%.1f frames per second, ordered by %s\n", frames / (seconds() - start),
           self.relay ? "the host" : "Vulkan's timeline");
    close_session(&self);
    renderer_close(vulkan);
    return EXIT_SUCCESS;
}

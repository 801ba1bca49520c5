/* Vulkan draws a frame in the GPU's memory, a model turns it into its blurred negative there, and
 * Vulkan reads the result. Two exported timelines order all three. Prints the frames per second,
 * with SLOTS frames in flight. Every pixel of the first and the last frame is checked, and one of
 * each frame between.
 *
 * The model takes "frame" to "result", both uint8 of shape 1, HEIGHT, WIDTH, 4. The ways are:
 *   shared  as above
 *   early   the same, but each wait is queued before its signal
 *   joined  the same as shared, but CUDA runs in Vulkan's queue, where the driver allows it
 *   staged  through pinned memory of the host, for comparison */
#include "renderer.h"

#include <berth/berth.h>
#include <berth/ort.h>

#include <dlfcn.h>
#include <onnxruntime_c_api.h>
#include <string.h>
#include <time.h>

#define CHECK(call) ((call) == BERTH_OK ? (void)0 : die(#call, berth_last_error()))

enum { ORT_LIBRARY = 1, PLUGIN, MODEL, DEVICE, WAY, WIDTH, HEIGHT, FRAMES, SLOTS, ARGUMENTS };
enum { WARM_UP_ROUNDS = 3, CHANNELS = 4, POSITIONS = 251 };

static const OrtApi *ort;
static const OrtInteropApi *interop;

/* OrtGraphicsInteropConfig and its two calls, which the headers have from version 1.25 on. */
typedef struct graphics_config {
    uint32_t version;
    int api;
    void *command_queue;
    const OrtKeyValuePairs *options;
} graphics_config;

static const struct graphics_calls {
    OrtStatus *(*init)(const OrtEpDevice *device, const graphics_config *config);
    OrtStatus *(*deinit)(const OrtEpDevice *device);
} * graphics;

typedef struct inference {
    OrtEnv *env;
    const OrtEpDevice *device;
    OrtSession *session;
    OrtExternalResourceImporter *importer;
    OrtSyncStream *stream;
    OrtRunOptions *options;
    OrtExternalSemaphoreHandle *timelines[2];
    /* In place of Vulkan's timelines, where they cannot be exported. The host then passes on. */
    berth_semaphore *relays[2];
    way how;
    uint32_t slots;
    /* Frames and results: where Vulkan has them, and on the GPU if that is elsewhere. */
    OrtValue *shared[MOST_SLOTS][2], *staged[2];
    OrtAllocator *allocator;
} inference;

/* Noise, which moves on by a pixel with each frame and starts again after POSITIONS. */
typedef struct scene {
    int64_t width, height;
    size_t frame_bytes, picture_bytes;
    uint8_t *picture;
} scene;

static scene make_scene(int64_t width, int64_t height) {
    enum { LONGEST_SIDE = 16384 };
    if (width < 1 || height < 1 || width > LONGEST_SIDE || height > LONGEST_SIDE)
        die("WIDTH and HEIGHT", "must be from 1 to 16384");
    scene made = {width, height, .frame_bytes = (size_t)(width * height * CHANNELS)};
    made.picture_bytes = made.frame_bytes + (size_t)POSITIONS * CHANNELS;
    if (!(made.picture = malloc(made.picture_bytes)))
        die("the picture", "out of memory");
    uint32_t state = 1;
    for (size_t i = 0; i < made.picture_bytes; i++) {
        state = state * 1664525 + 1013904223;
        made.picture[i] = (uint8_t)(state >> 24);
    }
    return made;
}

/* What the model makes of one byte: a 3×3 binomial blur, black outside the frame, negated. */
static uint8_t expected_byte(const scene *drawn, const uint8_t *frame, size_t index) {
    int64_t x = (int64_t)index / CHANNELS % drawn->width;
    int64_t y = (int64_t)index / CHANNELS / drawn->width;
    int sixteenths = 0;
    for (int dy = -1; dy <= 1; dy++)
        for (int dx = -1; dx <= 1; dx++)
            if (y + dy >= 0 && y + dy < drawn->height && x + dx >= 0 && x + dx < drawn->width)
                sixteenths += (2 - abs(dy)) * (2 - abs(dx)) *
                              frame[(int64_t)index + (dy * drawn->width + dx) * CHANNELS];
    return (uint8_t)(255.5 - sixteenths / 16.0);
}

static void check(OrtStatus *status) {
    if (status)
        die("ONNX Runtime", ort->GetErrorMessage(status));
}

static const char *metadata(const OrtEpDevice *device, const char *key) {
    return ort->GetKeyValue(ort->EpDevice_EpMetadata(device), key);
}

/* Before anything else uses the device. Berth logs a warning if it cannot. */
static void join_queue(const inference *self, const OrtApiBase *base, const void *queue) {
    enum { FIRST_VERSION = 25, VULKAN = 2 };
    if (!queue || !base->GetApi(FIRST_VERSION)) {
        (void)fprintf(stderr, "the renderer's queue is not joined: %s\n",
                      queue ? "ONNX Runtime is older than 1.25" : "Vulkan does not offer it");
        return;
    }
    graphics = (const void *)(&interop->SignalSemaphore + 1);
    char address[24];
    (void)snprintf(address, sizeof address, "%zu", (size_t)queue);
    OrtKeyValuePairs *options;
    ort->CreateKeyValuePairs(&options);
    ort->AddKeyValuePair(options, BERTH_ORT_VULKAN_QUEUE, address);
    check(graphics->init(self->device, &(graphics_config){FIRST_VERSION, VULKAN, NULL, options}));
    ort->ReleaseKeyValuePairs(options);
}

static void open_session(inference *self, const renderer *vulkan, char **argv) {
    void *library = dlopen(argv[ORT_LIBRARY], RTLD_NOW);
    __typeof__(OrtGetApiBase) *get_base = library ? dlsym(library, "OrtGetApiBase") : NULL;
    if (!get_base)
        die("ONNX Runtime", dlerror());
    ort = get_base()->GetApi(ORT_API_VERSION);
    interop = ort->GetInteropApi();
    check(ort->CreateEnv(self->how == JOINED ? ORT_LOGGING_LEVEL_WARNING : ORT_LOGGING_LEVEL_ERROR,
                         "vulkan", &self->env));
    check(ort->RegisterExecutionProviderLibrary(self->env, "berth", argv[PLUGIN]));
    const OrtEpDevice *const *devices;
    size_t count;
    check(ort->GetEpDevices(self->env, &devices, &count));
    for (size_t i = 0; i < count; i++)
        if (metadata(devices[i], "device") && !strcmp(metadata(devices[i], "device"), argv[DEVICE]))
            self->device = devices[i];
    if (!self->device)
        die(argv[DEVICE], "there is no such device");
    if (self->how == JOINED)
        join_queue(self, get_base(), renderer_compute_queue(vulkan));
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
                          uint32_t slots) {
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
    for (uint32_t i = 0; i < 2 * slots; i++) {
        OrtExternalTensorDescriptor view = {ORT_API_VERSION, bytes, dims, 4,
                                            (size_t)(i * dims[1] * dims[2] * dims[3])};
        check(interop->CreateTensorFromMemory(self->importer, memory, &view,
                                              &self->shared[i / 2][i % 2]));
    }
    for (int i = 0; i < 2 && self->how == STAGED; i++)
        check(ort->CreateTensorAsOrtValue(self->allocator, dims, 4, bytes, &self->staged[i]));
    interop->ReleaseExternalMemoryHandle(memory);
}

static void import_timeline(inference *self, const renderer *vulkan, timeline which) {
    berth_handle fd = renderer_export_timeline(vulkan, which);
    if (fd < 0) {
        CHECK(berth_semaphore_create(BERTH_TIMELINE, &self->relays[which]));
        CHECK(berth_semaphore_export(self->relays[which], &fd));
    }
    OrtExternalSemaphoreDescriptor desc = {ORT_API_VERSION, BERTH_ORT_SEMAPHORE_TIMELINE_FD,
                                           BERTH_ORT_FD(fd)};
    check(interop->ImportSemaphore(self->importer, &desc, &self->timelines[which]));
    berth_handle_close(fd);
}

static void copy(const inference *self, const OrtValue *from, OrtValue *to) {
    if (from && to)
        check(ort->CopyTensors(self->env, &from, &to, self->stream, 1));
}

/* Frames count from 1, and each signals its number. */
static void queue_model(inference *self, uint32_t number, uint32_t slot) {
    OrtValue **shared = self->shared[slot];
    OrtValue **tensors = self->how == STAGED ? self->staged : shared;
    check(interop->WaitSemaphore(self->importer, self->timelines[DRAWN], self->stream, number));
    copy(self, shared[0], self->staged[0]);
    check(ort->Run(self->session, self->options, (const char *[]){"frame"},
                   (const OrtValue *[]){tensors[0]}, 1, (const char *[]){"result"}, 1,
                   &tensors[1]));
    copy(self, self->staged[1], shared[1]);
    check(
        interop->SignalSemaphore(self->importer, self->timelines[INFERRED], self->stream, number));
}

static size_t position_of(uint32_t number) {
    return (size_t)(number % POSITIONS) * CHANNELS;
}

static void begin_frame(inference *self, const renderer *vulkan, uint32_t number, uint32_t slot) {
    if (self->how == EARLY)
        queue_model(self, number, slot);
    renderer_draw(vulkan, slot, position_of(number), number);
    if (self->how != EARLY)
        queue_model(self, number, slot);
    if (self->relays[DRAWN]) {
        renderer_finish(vulkan);
        CHECK(berth_semaphore_signal(self->relays[DRAWN], number));
    }
}

static void end_frame(const inference *self, const renderer *vulkan, const scene *shown,
                      uint32_t number, uint32_t slot, bool checks_all) {
    if (self->relays[INFERRED])
        CHECK(berth_semaphore_wait(self->relays[INFERRED], number, BERTH_FOREVER));
    size_t middle = (size_t)(shown->height / 2 * shown->width + shown->width / 2) * CHANNELS;
    size_t first = checks_all ? 0 : middle;
    size_t size = checks_all ? shown->frame_bytes : CHANNELS;
    const uint8_t *result = renderer_read(vulkan, slot, first, size, number);
    for (size_t i = first; i < first + size; i++)
        if (result[i] != expected_byte(shown, shown->picture + position_of(number), i)) {
            char where[80];
            (void)snprintf(where, sizeof where, "pixel %zu, %zu of frame %u",
                           i / CHANNELS % (size_t)shown->width, i / CHANNELS / (size_t)shown->width,
                           number);
            die(where, "is not the blurred negative of what was drawn");
        }
}

/* Frames from `first` until `end`, of which the last has ended when this returns. */
static void run_frames(inference *self, const renderer *vulkan, const scene *shown, uint32_t slots,
                       uint32_t first, uint32_t end, bool checks_all) {
    for (uint32_t begun = first, ended = first; ended < end; ended++) {
        for (; begun < end && begun - ended < slots; begun++)
            begin_frame(self, vulkan, begun, begun % slots);
        end_frame(self, vulkan, shown, ended, ended % slots, checks_all);
    }
}

static void close_session(const inference *self) {
    ort->ReleaseRunOptions(self->options);
    ort->ReleaseSyncStream(self->stream);
    for (int i = 0; i < 2; i++) {
        for (uint32_t slot = 0; slot < self->slots; slot++)
            ort->ReleaseValue(self->shared[slot][i]);
        ort->ReleaseValue(self->staged[i]);
        interop->ReleaseExternalSemaphoreHandle(self->timelines[i]);
        berth_semaphore_release(self->relays[i]);
    }
    ort->ReleaseAllocator(self->allocator);
    interop->ReleaseExternalResourceImporter(self->importer);
    ort->ReleaseSession(self->session);
    if (graphics)
        check(graphics->deinit(self->device));
    ort->ReleaseEnv(self->env);
}

static way way_named(const char *name) {
    static const char *const names[] = {"shared", "early", "joined", "staged"};
    for (way each = SHARED; each <= STAGED; each++)
        if (strcmp(name, names[each]) == 0)
            return each;
    die(name, "is none of shared, early, joined and staged");
}

static double seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

int main(int argc, char **argv) {
    if (argc != ARGUMENTS)
        die("usage", "vulkan_gpu_example ORT PLUGIN MODEL DEVICE WAY WIDTH HEIGHT FRAMES SLOTS");
    scene shown = make_scene(strtol(argv[WIDTH], NULL, 10), strtol(argv[HEIGHT], NULL, 10));
    const int64_t dims[] = {1, shown.height, shown.width, CHANNELS};
    uint32_t frames = (uint32_t)strtoul(argv[FRAMES], NULL, 10);
    uint32_t slots = (uint32_t)strtoul(argv[SLOTS], NULL, 10);
    if (slots < 1 || slots > MOST_SLOTS)
        die("SLOTS", "must be from 1 to 8");
    inference self = {.how = way_named(argv[WAY]), .slots = slots};
    berth_device *device;
    CHECK(berth_device_find(argv[DEVICE], &device));
    renderer *vulkan = renderer_open(berth_device_id(device, BERTH_DEVICE_UUID), shown.frame_bytes,
                                     slots, self.how, shown.picture, shown.picture_bytes);
    open_session(&self, vulkan, argv);
    import_frames(&self, vulkan, dims, slots);
    import_timeline(&self, vulkan, DRAWN);
    import_timeline(&self, vulkan, INFERRED);

    uint32_t first = 2 + WARM_UP_ROUNDS * slots;
    run_frames(&self, vulkan, &shown, slots, 1, 2, true);
    run_frames(&self, vulkan, &shown, slots, 2, first, false);
    double start = seconds();
    run_frames(&self, vulkan, &shown, slots, first, first + frames, false);
    double elapsed = seconds() - start;
    run_frames(&self, vulkan, &shown, slots, first + frames, first + frames + 1, true);
    printf("%.1f frames per second, ordered by %s\n", frames / elapsed,
           self.relays[DRAWN] ? "the host" : "Vulkan's timeline");
    close_session(&self);
    renderer_close(vulkan);
    free(shown.picture);
    return EXIT_SUCCESS;
}

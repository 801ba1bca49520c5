/* Asks CUDA one of the questions that its documentation leaves open, and prints the answer. Exits
 * with 1 where that is not the answer that the back end relies on. With no argument, lists them. */
#include "backends/gpu/backend.h"
#include "core/image.h"
#include "core/memory.h"
#include "interop/support.h"
#include "kernels/gpu/arguments.h"

#include <dlfcn.h>
#include <stdio.h>
#include <sys/mman.h>

#define DO(call, ...) assert_ok(BERTH_GPU_CALL(gpu, call, __VA_ARGS__))

enum { SIZE = 2 << 20 };

static berth_gpu *gpu;
static berth_memory *memory;
static void *waiting, *other;

static bool exported_fd_imports_as_opaque(void) {
    berth_handle fd = -1;
    assert_ok(berth_memory_export(memory, BERTH_MEMORY_OPAQUE_FD, &fd));
    berth_gpu_memory_desc desc = {.type = BERTH_GPU_MEMORY_FD, .size = SIZE};
    desc.handle.fd = (int)fd;
    return gpu->driver->memory_import(&(void *){NULL}, &desc) == 0;
}

static int set_word_late(void *word) {
    sleep_ns(2000 * MILLISECOND);
    *(_Atomic uint32_t *)word = 1;
    return 0;
}

/* Whether the call returns while a stream waits for a word that another process is slow to set. */
static bool passes_a_pending_wait(void (*call)(void)) {
    _Atomic uint32_t *word =
        mmap(NULL, SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, make_file(SIZE), 0);
    /* Before the registration, after which a child may not inherit the pages. */
    pid_t child = child_start(set_word_late, (void *)word);
    void *address = NULL;
    void *event = NULL;
    DO(host_register, (void *)word, SIZE, BERTH_GPU_HOST_MAPPED);
    DO(host_address, &address, (void *)word, 0);
    DO(event_create, &event, BERTH_GPU_EVENT_UNTIMED);
    DO(word_wait, waiting, address, 1, 0);
    DO(event_record, event, waiting);
    sleep_ns(100 * MILLISECOND);
    require(gpu->driver->event_query(event) == BERTH_GPU_NOT_READY);
    call();
    bool passed = *word == 0;
    DO(stream_wait, waiting);
    require(child_finish(child) == 0);
    return passed;
}

static void do_nothing(void) {}

static void allocate(void) {
    DO(allocate, &(void *){NULL}, (size_t)256 << 20);
    DO(host_allocate, &(void *){NULL}, SIZE, BERTH_GPU_HOST_MAPPED);
}

static void upload(void) {
    static char bytes[SIZE];
    DO(copy, memory->address, bytes, SIZE, other);
    DO(stream_wait, other);
}

static void launch(void) {
    berth_conversion job = {
        .plane = {.data = memory->address, .slices = 1, .width = 1, .height = 1},
        .tensor = (float *)memory->address};
    DO(launch, gpu->functions[berth_gpu_kernel_convert_plane].handle, 1, 1, 1, BERTH_GPU_THREADS, 1,
       1, 0, waiting, (void *[]){&job}, NULL);
}

static void build_graph(void) {
    berth_conversion job = {.plane = {.slices = 0, .width = 1, .height = 1}};
    berth_cuda_kernel_node node = {gpu->functions[berth_gpu_kernel_convert_plane].handle,
                                   {1, 1, 1},
                                   {BERTH_GPU_THREADS, 1, 1},
                                   .arguments = (void *[]){&job}};
    void *graph = NULL;
    DO(graph_create, &graph, 0);
    DO(graph_add, &(void *){NULL}, graph, NULL, 0, &node);
    void *replay = NULL;
    DO(replay_create, &replay, graph, 0);
    DO(replay_launch, replay, waiting);
}

static void deallocate(void) {
    void *address = NULL;
    DO(allocate, &address, SIZE);
    DO(deallocate, address);
}

static void load(void) {
    void *module = NULL;
    DO(module_load, &module, berth_gpu_image_code.ptx[1].text);
    DO(module_function, &(void *){NULL}, module,
       berth_gpu_kernel_desc_of(berth_gpu_kernel_convert_plane)->name);
}

static const struct {
    const char *name, *question;
    void (*behind_wait)(void);
    bool relied_on;
} probes[] = {
    {"export", "Does an fd that CUDA exported import as an opaque fd?", NULL, false},
    {"word", "Can a stream wait for a memfd's word that another process sets?", do_nothing, true},
    {"allocate", "Does an allocation pass a pending wait?", allocate, true},
    {"upload", "Does an upload on another stream pass a pending wait?", upload, true},
    {"launch", "Does a first launch return behind a pending wait?", launch, true},
    {"graph", "Can a graph be built and launched behind a pending wait?", build_graph, true},
    {"free", "Does a free pass a pending wait?", deallocate, false},
    {"load", "Does loading a module pass a pending wait?", load, false},
};

int main(int argc, char **argv) {
    size_t chosen = 0;
    while (chosen < COUNT_OF(probes) && (argc < 2 || strcmp(argv[1], probes[chosen].name) != 0))
        chosen++;
    if (chosen == COUNT_OF(probes)) {
        for (size_t i = 0; i < COUNT_OF(probes); i++)
            puts(probes[i].name);
        return argc > 1;
    }
    berth_device *device = NULL;
    assert_ok(berth_device_find("cuda:0", &device));
    gpu = berth_gpu_of(device);
    assert_ok(berth_memory_create(device, SIZE, &memory));
    assert_ok(berth_gpu_load(gpu, &berth_gpu_image_code));
    assert_ok(berth_gpu_enter(gpu, &(int){0}));
    DO(stream_create, &waiting, BERTH_GPU_STREAM_NON_BLOCKING);
    DO(stream_create, &other, BERTH_GPU_STREAM_NON_BLOCKING);
    bool yes = probes[chosen].behind_wait ? passes_a_pending_wait(probes[chosen].behind_wait)
                                          : exported_fd_imports_as_opaque();
    printf("%s %s\n", probes[chosen].question, yes ? "Yes." : "No.");
    return probes[chosen].relied_on && !yes;
}

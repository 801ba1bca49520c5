/* The C side of the benchmarks of serving and of single calls.
 *
 *   peer MODEL SOCKET MEMORY SIZE     serves the trivial model on ONNX Runtime's CPU provider
 *   COUNT PAUSE_NS CALL ARGUMENT...   times a call, and writes the seconds of each as doubles
 *
 * SOCKET and MEMORY are fds. With a MEMORY, the socket carries one byte each way, and the result
 * follows the frame in the memory. With -1, the socket carries the frame and the result. */
#include "host/model.h"
#include "os/wait.h"

#include <berth/berth.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#define REQUIRE(condition) ((condition) ? (void)0 : give_up(#condition))
#define CHECK(call) ((call) == BERTH_OK ? (void)0 : give_up(berth_last_error()))

/* The trivial model gives its input's first bytes as floats. */
enum { RESULTS = 16, RESULT_SIZE = RESULTS * sizeof(float) };

static struct {
    int socket;
    bool shared;
    uint8_t *frame;
    float *result;
    size_t size;
    berth_client *client;
    berth_semaphore *ready, *done;
    berth_memory *memory;
    berth_image *image;
    berth_frame_desc desc;
    berth_host_model model;
    OrtValue *values[2];
} state;

static _Noreturn void give_up(const char *why) {
    (void)fprintf(stderr, "%s\n", why);
    exit(EXIT_FAILURE);
}

static long number(const char *text) {
    return strtol(text, NULL, 10);
}

static void open_frame(long handle, size_t size) {
    berth_memory_desc desc = {sizeof desc, BERTH_MEMORY_RAW_FD, .handle = handle};
    state.shared = handle >= 0;
    CHECK(state.shared ? berth_memory_import(NULL, &desc, &state.memory)
                       : berth_memory_create(NULL, size + RESULT_SIZE, &state.memory));
    state.size = size;
    state.frame = berth_memory_data(state.memory);
    state.result = (float *)(state.frame + size);
}

static void open_link(char **arguments) {
    state.socket = (int)number(arguments[0]);
    open_frame(number(arguments[1]), (size_t)number(arguments[2]));
}

static void show_message(OrtLoggingLevel level, const char *message) {
    (void)level;
    (void)fprintf(stderr, "%s\n", message);
}

/* With no device, it runs on ONNX Runtime's own CPU provider. */
static void open_model(const char *path, const char *device) {
    static berth_host_runtime runtime;
    berth_host_runtime_desc search = {NULL, "ONNXRUNTIME_ROOT", show_message,
                                      ORT_LOGGING_LEVEL_WARNING};
    CHECK(berth_host_runtime_start(&search, &runtime));
    berth_host_model_desc desc = {.path = path, .device = device, .threads = 1};
    ort->CreateKeyValuePairs(&desc.options);
    CHECK(berth_host_model_load(&runtime, &desc, &state.model));
    ort->ReleaseKeyValuePairs(desc.options);
    void *data[] = {state.frame, state.result};
    for (int i = 0; i < 2; i++) {
        berth_tensor_info tensor = state.model.signature.tensors[i];
        tensor.data = data[i];
        tensor.size = berth_shape_bytes(&tensor);
        CHECK(berth_host_value_wrap(&state.model, &tensor, &state.values[i]));
    }
}

static void put(const void *bytes, size_t size) {
    size = state.shared ? 1 : size;
    REQUIRE(send(state.socket, bytes, size, 0) == (ssize_t)size);
}

static bool get(void *bytes, size_t size) {
    size = state.shared ? 1 : size;
    return recv(state.socket, state.shared ? &(char){0} : bytes, size, MSG_WAITALL) ==
           (ssize_t)size;
}

static void ask_peer(uint64_t n) {
    state.frame[0] = (uint8_t)n;
    put(state.frame, state.size);
    REQUIRE(get(state.result, RESULT_SIZE) && state.result[0] == (uint8_t)n);
}

static void ask_berth(uint64_t n) {
    void *frame = NULL;
    CHECK(berth_client_tensor(state.client, 0, NULL, 0, &frame));
    *(uint8_t *)frame = (uint8_t)n;
    CHECK(berth_client_submit(state.client));
    CHECK(berth_client_collect(state.client, BERTH_FOREVER));
    REQUIRE(*(float *)berth_client_result(state.client, 0)->data == (uint8_t)n);
}

static void signal_and_wait(uint64_t n) {
    CHECK(berth_semaphore_signal(state.ready, n));
    CHECK(berth_semaphore_wait(state.ready, n, BERTH_FOREVER));
}

static void run_in_place(uint64_t n) {
    CHECK(berth_semaphore_wait(state.ready, 0, BERTH_FOREVER));
    CHECK(berth_host_model_run(&state.model, state.values));
    CHECK(berth_semaphore_signal(state.done, n));
}

static void convert(uint64_t n) {
    (void)n;
    CHECK(berth_frame_to_tensor(state.image, &state.desc, state.memory, state.size, NULL));
}

/* WIDTH HEIGHT SIDE: from NV12 to a square. */
static void open_conversion(char **arguments) {
    berth_image_desc image = {sizeof image, BERTH_FORMAT_NV12, .width = number(arguments[0]),
                              .height = number(arguments[1])};
    size_t side = number(arguments[2]);
    state.desc = (berth_frame_desc){sizeof state.desc, side, side, .mean = {0.485F, 0.456F, 0.406F},
                                    .std = {0.229F, 0.224F, 0.225F}};
    size_t size = (size_t)image.width * image.height * 3 / 2;
    open_frame(-1, size + 3 * side * side * sizeof(float));
    state.size = size;
    for (size_t i = 0; i < size; i++)
        state.frame[i] = (uint8_t)(i * 2654435761U >> 16);
    CHECK(berth_image_map(state.memory, &image, &state.image));
}

static void (*prepare(const char *call, char **arguments))(uint64_t) {
    CHECK(berth_semaphore_create(BERTH_TIMELINE, &state.ready));
    CHECK(berth_semaphore_create(BERTH_TIMELINE, &state.done));
    if (strcmp(call, "semaphore") == 0)
        return signal_and_wait;
    if (strcmp(call, "ask-peer") == 0) {
        open_link(arguments);
        return ask_peer;
    }
    if (strcmp(call, "ask-berth") == 0) {
        CHECK(berth_client_connect(arguments[0], NULL, 0, &state.client));
        return ask_berth;
    }
    if (strcmp(call, "run") == 0) {
        open_frame(-1, (size_t)number(arguments[1]));
        open_model(arguments[0], "cpu");
        return run_in_place;
    }
    REQUIRE(strcmp(call, "convert") == 0);
    open_conversion(arguments);
    return convert;
}

int main(int argc, char **argv) {
    enum { WARM_UP = 8 };
    REQUIRE(argc >= 4);
    if (strcmp(argv[1], "peer") == 0) {
        open_link(argv + 3);
        open_model(argv[2], NULL);
        while (get(state.frame, state.size)) {
            CHECK(berth_host_model_run(&state.model, state.values));
            put(state.result, RESULT_SIZE);
        }
        return EXIT_SUCCESS;
    }
    long count = number(argv[1]);
    long pause_ns = number(argv[2]);
    void (*call)(uint64_t) = prepare(argv[3], argv + 4);
    double *seconds = calloc(WARM_UP + count, sizeof *seconds);
    REQUIRE(seconds);
    for (long i = 0; i < WARM_UP + count; i++) {
        if (pause_ns && i >= WARM_UP)
            berth_os_sleep(pause_ns);
        uint64_t start = berth_os_now_ns();
        call(i + 1);
        seconds[i] = (double)(berth_os_now_ns() - start) / 1e9;
    }
    REQUIRE(fwrite(seconds + WARM_UP, sizeof *seconds, count, stdout) == (size_t)count);
    free(seconds);
    berth_client_release(state.client);
    return EXIT_SUCCESS;
}

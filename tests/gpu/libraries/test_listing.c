/* Listing CUDA's devices without starting it. Each case needs a process that has not looked yet. */
#include "gpu/support.h"

#include <dlfcn.h>
#include <stdio.h>

#define EXPECT(condition)                                                         \
    do {                                                                          \
        if (!(condition))                                                         \
            return print_error("line %d: %s\n", __LINE__, berth_last_error()), 1; \
    } while (0)
#define UUID(card) "GPU-0" #card "a1a2a3-a4a5-a6a7-a8a9-aaabacadaeaf"

typedef struct setting {
    const char *machine, *order, *visible;
    const char *cards; /* that CUDA's manual then gives for each ordinal */
    bool lazy;
} setting;

static bool has_started(void) {
    int (*count_devices)(int *) = dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuDeviceGetCount");
    return count_devices(&(int){0}) == 0;
}

static void set(const char *name, const char *value) {
    (void)(value ? setenv(name, value, 1) : unsetenv(name));
}

static size_t list_in(const setting *now) {
    set("STANDIN_MACHINE", now->machine);
    set("STANDIN_CARDS", now->cards);
    set("CUDA_DEVICE_ORDER", now->order);
    set("CUDA_VISIBLE_DEVICES", now->visible);
    size_t count = 0;
    for (size_t i = 0; berth_device_list(i); i++)
        count += strncmp(berth_device_list(i), "cuda:", 5) == 0;
    return count;
}

static int check_setting(void *argument) {
    const setting *now = argument;
    berth_device *device = NULL;
    EXPECT(list_in(now) == strlen(now->cards));
    EXPECT(berth_device_find("cpu-stream", &device) == BERTH_OK);
    EXPECT(berth_device_find("no such device", &device) == BERTH_INVALID_ARGUMENT);
    EXPECT(has_started() != now->lazy);
    EXPECT(*(int *)dlsym(dlopen("libnvidia-ml.so.1", RTLD_NOW), "standin_nvml_users") == 0);
    for (int ordinal = 0; now->cards[ordinal]; ordinal++) {
        char text[64];
        int card = now->cards[ordinal] - '0';
        (void)snprintf(text, sizeof text, "pci:0000:%02X:00.0", 0xFB - card);
        EXPECT(berth_device_find(text, &device) == BERTH_OK);
        (void)snprintf(text, sizeof text, "cuda:%d", ordinal);
        EXPECT(strcmp(berth_device_name(device), text) == 0);
        EXPECT(berth_device_id(device, BERTH_DEVICE_UUID)[6] == now->cards[ordinal]);
        EXPECT(berth_device_imports_memory(device, BERTH_MEMORY_OPAQUE_FD));
    }
    return 0;
}

static int in_child(int (*body)(void *), const void *argument) {
    return child_finish(child_start(body, (void *)argument));
}

/* Card 1 is the first on the bus, and card 0 the faster. */
TEST(cuda_starts_only_where_its_devices_cannot_be_known_otherwise) {
    static const setting settings[] = {
        {"single", NULL, NULL, "0", true},
        {"single", NULL, "0", "0", true},
        {"single", NULL, "1", "", true},
        {"", NULL, "", "", true},
        {"", NULL, "-1", "", true},
        {"", "PCI_BUS_ID", NULL, "10", true},
        {"", "PCI_BUS_ID", "1,0", "01", true},
        {"", "PCI_BUS_ID", "1,2,0", "0", true},
        {"", "PCI_BUS_ID", "0,-1,1", "1", true},
        {"", NULL, UUID(1) "," UUID(0), "10", true},
        {"", NULL, "GPU-01", "1", true},
        {"alike", NULL, NULL, "01", true},
        {"alike", NULL, NULL, "10", true},
        {"alike", "FASTEST_FIRST", "1", "1", true},
        {"", NULL, NULL, "01", false},
        {"", NULL, "1", "1", false},
        {"", "PCI_BUS_ID", "0, 1", "10", false},
        {"", "PCI_BUS_ID", "0,0", "", false},
        {"", "PCI_BUS_ID", "0," UUID(0), "1", false},
        {"", NULL, "GPU-0", "", false},
        {"single", NULL, "MIG-00a1a2a3", "0", false},
        {"single partitioned", NULL, NULL, "0", false},
    };
    for (size_t i = 0; i < COUNT_OF(settings); i++)
        if (in_child(check_setting, &settings[i]) != 0)
            fail_msg("setting %zu", i);
}

TEST(cuda_is_asked_whenever_a_call_to_nvml_fails) {
    enum { CALLS = 2 + 2 * 6 };
    for (int failing = 1; failing <= CALLS + 1; failing++) {
        char text[16];
        (void)snprintf(text, sizeof text, "%d", failing);
        set("STANDIN_NVML_FAILS", text);
        int result =
            in_child(check_setting, &(setting){"", "PCI_BUS_ID", NULL, "10", failing > CALLS});
        set("STANDIN_NVML_FAILS", NULL);
        assert_int_equal(result, 0);
    }
}

static int use_gpu(void *unused) {
    (void)unused;
    berth_device *device = NULL;
    berth_memory *memory = NULL;
    EXPECT(berth_device_find("cuda:0", &device) == BERTH_OK);
    EXPECT(berth_memory_create(device, 1, &memory) == BERTH_OK);
    berth_memory_release(memory);
    return 0;
}

static int list_and_fork(void *unused) {
    EXPECT(list_in(&(setting){"single", NULL, NULL, "0", true}) == 1);
    EXPECT(in_child(use_gpu, NULL) == 0);
    return use_gpu(unused);
}

TEST(a_child_can_use_a_gpu_that_its_parent_has_listed) {
    assert_int_equal(in_child(list_and_fork, NULL), 0);
}

static int list_and_hide(void *unused) {
    (void)unused;
    berth_device *device = NULL;
    EXPECT(list_in(&(setting){"", "PCI_BUS_ID", NULL, "0", true}) == 2);
    EXPECT(berth_device_find("cuda:0", &device) == BERTH_SYSTEM_ERROR && !device);
    EXPECT(strstr(berth_last_error(), "listed as uuid:01"));
    EXPECT(berth_device_find("cuda:1", &device) == BERTH_SYSTEM_ERROR && !device);
    EXPECT(strstr(berth_last_error(), "has only 1"));
    return 0;
}

TEST(a_gpu_that_is_not_the_one_listed_is_refused) {
    assert_int_equal(in_child(list_and_hide, NULL), 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(cuda_starts_only_where_its_devices_cannot_be_known_otherwise),
        cmocka_unit_test(cuda_is_asked_whenever_a_call_to_nvml_fails),
        cmocka_unit_test(a_child_can_use_a_gpu_that_its_parent_has_listed),
        cmocka_unit_test(a_gpu_that_is_not_the_one_listed_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

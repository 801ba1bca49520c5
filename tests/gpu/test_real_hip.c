/* AMD's real libraries, which need no GPU for this. Skipped where they are not on the path. */
#include "backends/gpu/backend.h"
#include "backends/gpu/vendor.h"
#include "interop/support.h"
#include "ops/gpu/plan.h"

enum { SKIPPED = 77 };

static berth_gpu_driver driver;

TEST(a_machine_without_an_amd_gpu_lists_none) {
    if (access("/dev/kfd", F_OK) == 0)
        skip_because("this machine has one");
    for (size_t i = 0; berth_device_list(i); i++)
        assert_null(strstr(berth_device_list(i), "hip"));
}

TEST(hiprtc_compiles_every_kernel_for_both_widths_of_wavefront) {
    const berth_gpu_code *codes[] = {&berth_gpu_step_code, &berth_gpu_image_code};
    const char *architectures[] = {"gfx90a:sramecc+:xnack-", "gfx1100"};
    for (size_t i = 0; i < 2 * COUNT_OF(codes); i++) {
        char *binary = NULL;
        assert_ok(
            berth_hip_compile(&driver, codes[i / 2]->hip_source, architectures[i % 2], &binary));
        assert_memory_equal(binary, "\177ELF", 4);
        free(binary);
    }
    char *none = NULL;
    assert_fails(berth_hip_compile(&driver, "not a kernel", "gfx90a", &none), BERTH_SYSTEM_ERROR,
                 "error");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_machine_without_an_amd_gpu_lists_none),
        cmocka_unit_test(hiprtc_compiles_every_kernel_for_both_widths_of_wavefront),
    };
    if (berth_hip_vendor.load(&driver))
        return cmocka_run_group_tests(tests, NULL, NULL);
    print_message("%s\n", berth_last_error());
    /* A library that is there must have every entry point. */
    return strstr(berth_last_error(), " lacks ") ? 1 : SKIPPED;
}

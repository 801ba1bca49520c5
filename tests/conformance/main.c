#include "conformance/suite.h"

berth_device *device;

int main(int argc, char **argv) {
    int failures = 0;
    int tested = 0;
    for (size_t i = 0; berth_device_list(i); i++) {
        if (berth_device_find(berth_device_list(i), &device) != BERTH_OK)
            return 1;
        if (!is_asked_for(device, argc, argv))
            continue;
        tested++;
        print_message("device %s\n", berth_device_name(device));
        /* A GPU's driver opens files of its own on first use, which are no leak. */
        berth_memory *first = NULL;
        if (berth_memory_create(device, 1, &first) != BERTH_OK)
            return 1;
        berth_memory_release(first);
        failures += test_memory() + test_system_handles() + test_semaphores() + test_images() +
                    test_streams();
    }
    return failures != 0 || tested == 0 || tested < argc - 1;
}

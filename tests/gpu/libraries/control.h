/* The stand-ins for cuBLASLt and cuDNN each export one of these as `standin_library`. */
#ifndef BERTH_TESTS_GPU_LIBRARIES_CONTROL_H
#define BERTH_TESTS_GPU_LIBRARIES_CONTROL_H

typedef struct library_control {
    /* As the driver's, for this library's calls alone. */
    _Atomic long failure_countdown;
    _Atomic long live_descriptors, layers;
} library_control;

#endif

/* Where ONNX Runtime is looked for on Linux: folders, and a pattern for each. */
#ifndef BERTH_HOST_SEARCH_PATHS_H
#define BERTH_HOST_SEARCH_PATHS_H

#define IN_WHEEL "python3*/*-packages/onnxruntime/capi/libonnxruntime.so.*"
#define IN_PREFIX "lib*/libonnxruntime.so*"

// clang-format off
#define BERTH_ORT_SEARCH_PATHS \
    {getenv("ONNXRUNTIME_ROOT"), IN_PREFIX}, \
    {getenv("VIRTUAL_ENV"), "lib/" IN_WHEEL}, \
    {getenv("CONDA_PREFIX"), "lib/" IN_WHEEL}, \
    {getenv("CONDA_PREFIX"), IN_PREFIX}, \
    {getenv("HOME"), ".local/lib/" IN_WHEEL}, \
    {"/usr/local", "lib/" IN_WHEEL}, \
    {BERTH_BUILD_ORT_FOLDER, "libonnxruntime.so*"}
// clang-format on

/* For the system's own search. */
#define BERTH_ORT_LIBRARY "libonnxruntime.so.1"

#endif

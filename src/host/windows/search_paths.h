/* Where ONNX Runtime is looked for on Windows: folders, and a pattern for each. */
#ifndef BERTH_HOST_SEARCH_PATHS_H
#define BERTH_HOST_SEARCH_PATHS_H

#define IN_WHEEL "site-packages/onnxruntime/capi/onnxruntime.dll"

// clang-format off
#define BERTH_ORT_SEARCH_PATHS \
    {getenv("ONNXRUNTIME_ROOT"), "lib/onnxruntime.dll"}, \
    {getenv("VIRTUAL_ENV"), "Lib/" IN_WHEEL}, \
    {getenv("CONDA_PREFIX"), "Lib/" IN_WHEEL}, \
    {getenv("CONDA_PREFIX"), "Library/bin/onnxruntime.dll"}, \
    {getenv("APPDATA"), "Python/Python3*/" IN_WHEEL}, \
    {getenv("LOCALAPPDATA"), "Programs/Python/Python3*/Lib/" IN_WHEEL}
// clang-format on

/* For the system's own search. */
#define BERTH_ORT_LIBRARY "onnxruntime.dll"

#endif

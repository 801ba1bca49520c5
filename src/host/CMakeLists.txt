# Loads ONNX Runtime and runs a model, for the command, the GStreamer element and the benchmarks.
# Its user also links berth_base.
add_library(berth_host STATIC message.c model.c runtime.c)
target_include_directories(berth_host PUBLIC ${PROJECT_SOURCE_DIR}/src PRIVATE ${BERTH_OS})
target_link_libraries(berth_host PUBLIC onnxruntime_ep_berth OnnxRuntime::headers)

# The last place that it looks for ONNX Runtime in is that of the build's own.
set(ort_folder "")
if(OnnxRuntime_LIBRARY AND NOT SKBUILD)
  cmake_path(GET OnnxRuntime_LIBRARY PARENT_PATH ort_folder)
endif()
target_compile_definitions(berth_host PRIVATE BERTH_BUILD_ORT_FOLDER="${ort_folder}")

pkg_check_modules(jansson REQUIRED IMPORTED_TARGET jansson)
pkg_check_modules(decoders REQUIRED IMPORTED_TARGET libjpeg libpng)

# Hosting ONNX Runtime, which a benchmark does too.
add_library(berth_host STATIC command.c hosting.c model.c report.c runtime.c ../src/os/${BERTH_OS}/process.c)
target_include_directories(berth_host PUBLIC ${CMAKE_CURRENT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/src PRIVATE ${BERTH_OS})
target_link_libraries(berth_host PUBLIC onnxruntime_ep_berth OnnxRuntime::headers PkgConfig::jansson)

# The last place that it looks for ONNX Runtime in is that of the build's own.
set(ort_folder "")
if(OnnxRuntime_LIBRARY AND NOT SKBUILD)
  cmake_path(GET OnnxRuntime_LIBRARY PARENT_PATH ort_folder)
endif()
target_compile_definitions(berth_host PRIVATE BERTH_BUILD_ORT_FOLDER="${ort_folder}")

add_executable(berth_cli
  bench.c
  cache.c
  decode.c
  decode_jpeg.c
  decode_png.c
  devices.c
  explain.c
  explain_log.c
  inputs.c
  main.c
  npy.c
  orientation.c
  outputs.c
  picture.c
  run.c
  send.c
  serve.c
  serve_client.c
  trial.c
  ../src/os/${BERTH_OS}/listener.c
  ../src/serve/connection.c
  ${BERTH_PROGRAM_SOURCES})
set_target_properties(berth_cli PROPERTIES OUTPUT_NAME berth)
target_link_libraries(berth_cli PRIVATE berth_host berth_base berth_weights PkgConfig::decoders m)
target_compile_definitions(berth_cli PRIVATE BERTH_VERSION="${PROJECT_VERSION}")

# It opens ONNX Runtime and the plugin by their paths, and needs only Berth's header.
add_executable(d3d12_example main.c renderer.c)
target_include_directories(d3d12_example PRIVATE ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(d3d12_example PRIVATE OnnxRuntime::headers d3d12 dxgi)
if(MINGW)
  target_link_options(d3d12_example PRIVATE -municode)
endif()

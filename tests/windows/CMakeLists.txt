# What only Windows has. test_programs.py runs the command and the example.
include_directories(${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/tests)

berth_add_test(channel SOURCES test_channel.c ../../src/os/windows/listener.c LIBRARIES interop_support berth_base)
berth_add_test(weights SOURCES test_weights.c LIBRARIES interop_support berth_weights berth_base)
berth_add_ort_test(gpu_types SOURCES test_gpu.c ../conformance/ort/suite.c LIBRARIES interop_host)
berth_use_standins(gpu_types.oldest gpu_types.newest)

# A program gets the stand-ins for Direct3D by lying beside them.
set(folder ${CMAKE_CURRENT_BINARY_DIR}/direct3d)
foreach(library d3d12 dxgi)
  add_library(standin_${library} SHARED direct3d/${library}.c)
  set_target_properties(standin_${library} PROPERTIES PREFIX "" OUTPUT_NAME ${library} RUNTIME_OUTPUT_DIRECTORY ${folder})
  target_link_options(standin_${library} PRIVATE LINKER:--export-all-symbols)
endforeach()
berth_add_test(fences SOURCES test_fences.c LIBRARIES interop_support standin_d3d12 standin_dxgi ntdll)
set_target_properties(test_fences PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${folder})
set_tests_properties(fences PROPERTIES ENVIRONMENT_MODIFICATION "WINEDLLOVERRIDES=cmake_list_append:d3d12,dxgi=n")

# Stand-ins for NVIDIA's other libraries. They lie beside the one for its driver, so that a real one
# that is installed never meets that.
function(berth_add_library_standin name version)
  add_library(standin_${name} SHARED ${ARGN})
  set_target_properties(standin_${name} PROPERTIES OUTPUT_NAME ${name} SOVERSION ${version}
                        LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/../standin/cuda)
  target_include_directories(standin_${name} PRIVATE ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/tests)
  target_compile_options(standin_${name} PRIVATE -O2 -fno-sanitize=all)
  add_dependencies(standins standin_${name})
endfunction()

berth_add_library_standin(nvidia-ml 1 nvml.c)

berth_add_test(gpu_listing SOURCES test_listing.c LIBRARIES interop_support)
set_tests_properties(gpu_listing PROPERTIES
  ENVIRONMENT_MODIFICATION LD_LIBRARY_PATH=path_list_prepend:${CMAKE_CURRENT_BINARY_DIR}/../standin/cuda)

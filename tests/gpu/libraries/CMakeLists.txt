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
berth_add_library_standin(cublasLt 13 cublas.c layer.c)
berth_add_library_standin(cudnn 9 cudnn.c layer.c)
foreach(target standin_cublasLt standin_cudnn)
  target_compile_definitions(${target} PRIVATE STANDIN_HIP=0)
  target_link_libraries(${target} PRIVATE standin_cuda)
  # Each has a `standin_library` of its own.
  target_link_options(${target} PRIVATE LINKER:-Bsymbolic)
endforeach()
foreach(part cnn engines_precompiled engines_runtime_compiled graph heuristic ops)
  add_custom_command(TARGET standin_cudnn POST_BUILD COMMAND ${CMAKE_COMMAND} -E create_symlink libcudnn.so.9
                     $<TARGET_FILE_DIR:standin_cudnn>/libcudnn_${part}.so.9)
endforeach()

berth_add_test(gpu_listing SOURCES test_listing.c LIBRARIES interop_support)
berth_add_ort_test(gpu_tuning SOURCES test_tuning.c ../../conformance/ort/suite.c LIBRARIES interop_host)
set_tests_properties(gpu_listing gpu_tuning.oldest gpu_tuning.newest PROPERTIES
  ENVIRONMENT_MODIFICATION LD_LIBRARY_PATH=path_list_prepend:${CMAKE_CURRENT_BINARY_DIR}/../standin/cuda)

if(NOT BERTH_SANITIZE)
  berth_add_test(gpu_real_libraries SOURCES test_real.c LIBRARIES interop_support berth_engine berth_base)
  set_tests_properties(gpu_real_libraries PROPERTIES SKIP_RETURN_CODE 77)
endif()

# Each library has a folder of its own, which only a test puts on its search path.
if(WIN32)
  # They use more of POSIX threads than Berth has, so they take MinGW's library.
  set_property(DIRECTORY PROPERTY INCLUDE_DIRECTORIES ${CMAKE_CURRENT_SOURCE_DIR}/windows)
  link_libraries(ntdll)
endif()
set(kernels ${BERTH_GPU_image_SOURCES} ${BERTH_GPU_step_SOURCES} ${BERTH_GPU_tiled_SOURCES})
list(TRANSFORM kernels PREPEND ${BERTH_GPU_SOURCE_DIR}/)
add_library(standin_kernels OBJECT async.c kernel.c ${kernels})
target_compile_options(standin_kernels PRIVATE -include gpu/standin/kernel.h -Wno-psabi)

foreach(library cuda amdhip64)
  add_library(standin_${library} SHARED device.c memory.c stream.c ${BERTH_OS}/system.c $<TARGET_OBJECTS:standin_kernels>)
  target_link_libraries(standin_${library} PRIVATE pthread m)
endforeach()
add_library(standin_hiprtc SHARED hiprtc.c)
target_compile_definitions(standin_cuda PRIVATE STANDIN_HIP=0)
target_compile_definitions(standin_amdhip64 PRIVATE STANDIN_HIP=1)
set_target_properties(standin_cuda PROPERTIES OUTPUT_NAME cuda SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY cuda)
# The newest version that we look for, so that an installed ROCm is never preferred.
set_target_properties(standin_amdhip64 PROPERTIES OUTPUT_NAME amdhip64 SOVERSION 7 LIBRARY_OUTPUT_DIRECTORY hip)
set_target_properties(standin_hiprtc PROPERTIES OUTPUT_NAME hiprtc SOVERSION 7 LIBRARY_OUTPUT_DIRECTORY hip)
if(WIN32)
  set_target_properties(standin_cuda PROPERTIES PREFIX "" OUTPUT_NAME nvcuda RUNTIME_OUTPUT_DIRECTORY cuda)
  set_target_properties(standin_amdhip64 PROPERTIES PREFIX "" OUTPUT_NAME amdhip64_7 RUNTIME_OUTPUT_DIRECTORY hip)
  set_target_properties(standin_hiprtc PROPERTIES PREFIX "" OUTPUT_NAME hiprtc0714 RUNTIME_OUTPUT_DIRECTORY hip)
endif()

add_custom_target(standins DEPENDS standin_cuda standin_amdhip64 standin_hiprtc)
add_dependencies(tsan_tests standins)
foreach(target standin_kernels standin_cuda standin_amdhip64 standin_hiprtc)
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src
                                               ${PROJECT_SOURCE_DIR}/tests)
  # Sanitizers cannot follow its coroutines, and the leak checker of GCC 12 crashes on the usual
  # thread-local storage of a library that is opened at run time.
  target_compile_options(${target} PRIVATE -O2 -fno-sanitize=all -ftls-model=initial-exec)
endforeach()

add_library(berth_python MODULE
  native/client.c
  native/convert.c
  native/describe.c
  native/dlpack_export.c
  native/dlpack_import.c
  native/frame.c
  native/image.c
  native/memory.c
  native/module.c
  native/placement.c
  native/planes.c
  native/run.c
  native/semaphore.c
  native/stream.c
  native/support.c
  native/tensor.c)
target_link_libraries(berth_python PRIVATE berth Python::Module m)
# For the tables of names, which are headers alone.
target_include_directories(berth_python PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_compile_definitions(berth_python PRIVATE
  Py_LIMITED_API=0x030b0000 BERTH_VERSION="${PROJECT_VERSION}")

# With build/python on PYTHONPATH, the package works from the build tree as it does from a wheel.
set(package ${CMAKE_CURRENT_BINARY_DIR}/onnxruntime_ep_berth)
set_target_properties(berth_python PROPERTIES
  OUTPUT_NAME _berth PREFIX "" SUFFIX .abi3.so LIBRARY_OUTPUT_DIRECTORY ${package}
  INSTALL_RPATH $ORIGIN/lib)
add_dependencies(berth_python berth_cli)
file(MAKE_DIRECTORY ${package})
file(GLOB linked CONFIGURE_DEPENDS onnxruntime_ep_berth/*.py onnxruntime_ep_berth/*.pyi onnxruntime_ep_berth/py.typed)
foreach(file IN LISTS linked CMAKE_LIBRARY_OUTPUT_DIRECTORY CMAKE_RUNTIME_OUTPUT_DIRECTORY)
  cmake_path(GET file FILENAME name)
  file(CREATE_LINK ${file} ${package}/${name} SYMBOLIC)
endforeach()

if(SKBUILD)
  install(TARGETS berth_python DESTINATION .)
endif()

if(NOT SKBUILD)
  # For tests/package, which needs no other part of the C tests.
  add_library(custom_operator MODULE ${PROJECT_SOURCE_DIR}/tests/package/custom_operator.c)
  target_link_libraries(custom_operator PRIVATE OnnxRuntime::headers)
  set_target_properties(custom_operator PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  add_dependencies(berth_python custom_operator)
endif()

if(CMAKE_SYSTEM_NAME STREQUAL Linux)
  pkg_check_modules(gstreamer IMPORTED_TARGET gstreamer-video-1.0>=1.20)
endif()
if(NOT gstreamer_FOUND)
  return()
endif()

add_library(gstberth MODULE element.c frame.c inference.c properties.c result.c workers.c)
target_include_directories(gstberth PRIVATE include)
target_link_libraries(gstberth PRIVATE berth_host berth_base PkgConfig::gstreamer m)
target_compile_definitions(gstberth PRIVATE BERTH_VERSION="${PROJECT_VERSION}")
berth_export_only(gstberth plugin.map)
set_target_properties(gstberth PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/gstreamer-1.0
  INSTALL_RPATH $ORIGIN/..)
install(TARGETS gstberth DESTINATION ${CMAKE_INSTALL_LIBDIR}/gstreamer-1.0)
install(DIRECTORY include/berth TYPE INCLUDE)

if(BERTH_BUILD_TESTS)
  # tests/gst/test_states.py runs it, with a model.
  add_executable(gst_restarts ${PROJECT_SOURCE_DIR}/tests/gst/restarts.c)
  target_include_directories(gst_restarts PRIVATE include)
  target_link_libraries(gst_restarts PRIVATE PkgConfig::gstreamer)
  add_dependencies(gst_restarts gstberth)
endif()

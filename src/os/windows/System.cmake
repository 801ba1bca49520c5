# What the build does its own way on Windows. linux/System.cmake has the same names.

enable_language(RC)
set(BERTH_OS windows)
set(BERTH_PROGRAM_SOURCES ${CMAKE_CURRENT_LIST_DIR}/program.rc)
set(CMAKE_DISABLE_FIND_PACKAGE_Python ON)

include_directories(${CMAKE_CURRENT_LIST_DIR}/posix)
add_compile_definitions(_WIN32_WINNT=0x0A00)
if(CMAKE_C_COMPILER_ID STREQUAL GNU)
  # GCC spills AVX registers as if the stack were aligned for them (its bug 54412).
  add_compile_options($<$<COMPILE_LANGUAGE:C>:-Wa,-muse-unaligned-vector-move>)
endif()
if(MINGW)
  add_link_options(-static) # so that nothing needs a library of the compiler's
endif()

function(berth_add_system_to_base)
  set(sources link.c owner.c pages.c parcel.c pthread.c win32.c)
  list(TRANSFORM sources PREPEND os/windows/)
  target_sources(berth_base PRIVATE ${sources})
  target_link_libraries(berth_base PUBLIC advapi32 bcrypt ntdll synchronization)
endfunction()

function(berth_add_system_to_plugin)
  target_sources(onnxruntime_ep_berth PRIVATE os/windows/stay_loaded.c)
  set_target_properties(onnxruntime_ep_berth PROPERTIES PREFIX "")
endfunction()

# A .def file takes no pattern, so it lists each public function that the map lets through.
function(berth_export_only target map)
  file(GLOB headers CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/include/berth/*.h)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${map} ${headers})
  file(STRINGS ${map} names REGEX "global:")
  string(REGEX MATCHALL "[A-Z][A-Za-z]+" names "${names}")
  set(mark BERTH_EP_API)
  if(target STREQUAL berth)
    set(mark BERTH_API)
  endif()
  foreach(header ${headers})
    file(READ ${header} text)
    string(REGEX MATCHALL "\n${mark} [^(;]*\\(" declarations "${text}")
    list(TRANSFORM declarations REPLACE ".*[ *\n](berth_[a-z0-9_]+)\\($" "\\1")
    list(APPEND names ${declarations})
  endforeach()
  list(JOIN names "\n" names)
  file(CONFIGURE OUTPUT ${target}.def CONTENT "EXPORTS\n${names}\n")
  target_sources(${target} PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/${target}.def)
endfunction()

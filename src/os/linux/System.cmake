# What the build does its own way on Linux. windows/System.cmake has the same names.

find_package(Threads REQUIRED)
find_library(PTHREADPOOL pthreadpool REQUIRED)
# Only for the kernel's own header, drm.h: the library is not linked.
pkg_check_modules(libdrm REQUIRED libdrm)
# Linked in and hidden. A process has one libcrypto.so.3, and the host's must be of its own choice.
set(OPENSSL_USE_STATIC_LIBS ON)
find_package(OpenSSL REQUIRED COMPONENTS Crypto)

set(BERTH_OS linux)
set(BERTH_CRYPTO OpenSSL::Crypto)

function(berth_add_system_to_base)
  target_sources(berth_base PRIVATE os/linux/dma.c)
  target_link_libraries(berth_base PUBLIC Threads::Threads ${CMAKE_DL_LIBS})
  target_include_directories(berth_base SYSTEM PRIVATE ${libdrm_INCLUDE_DIRS})
endfunction()

function(berth_add_system_to_plugin)
  target_link_libraries(onnxruntime_ep_berth PRIVATE ${PTHREADPOOL})
  target_link_options(onnxruntime_ep_berth PRIVATE LINKER:-z,nodelete)
endfunction()

function(berth_export_only target map)
  target_link_options(${target} PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/${map})
  set_property(TARGET ${target} APPEND PROPERTY LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/${map})
endfunction()

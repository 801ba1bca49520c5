# `cmake --install`, and the part of a wheel that is not Python.

if(SKBUILD)
  set(CMAKE_INSTALL_LIBDIR lib)
endif()
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set_target_properties(berth_cli PROPERTIES INSTALL_RPATH $ORIGIN/${bin_to_lib})
set_target_properties(onnxruntime_ep_berth PROPERTIES INSTALL_RPATH $ORIGIN EXPORT_NAME plugin)

if(SKBUILD)
  # A process holds one cuDNN and one cuBLASLt, and PyTorch fails on any but those of pip's wheels.
  # So the plugin looks there first: an RPATH, unlike a RUNPATH, comes before LD_LIBRARY_PATH.
  foreach(wheel cu13 cublas cudnn)
    set_property(TARGET onnxruntime_ep_berth APPEND PROPERTY INSTALL_RPATH $ORIGIN/../../nvidia/${wheel}/lib)
  endforeach()
  target_link_options(onnxruntime_ep_berth PRIVATE $<$<PLATFORM_ID:Linux>:LINKER:--disable-new-dtags>)
  # A wheel has no symbolic links, and brings the small libraries that a system may lack.
  set_property(TARGET berth PROPERTY VERSION)
  set_property(TARGET berth PROPERTY SOVERSION)
  install(TARGETS berth onnxruntime_ep_berth berth_cli
          RUNTIME_DEPENDENCIES PRE_INCLUDE_REGEXES jansson jpeg png pthreadpool PRE_EXCLUDE_REGEXES .)
  install(FILES cli/berth.1 DESTINATION ${SKBUILD_DATA_DIR}/share/man/man1)
  install(FILES cli/berth.service DESTINATION ${SKBUILD_DATA_DIR}/share/berth)
  # Their licences, and those of what is linked in statically, as Debian keeps them.
  function(berth_install_licence name pattern)
    file(GLOB found /usr/share/${pattern})
    if(found)
      list(GET found 0 first)
      file(REAL_PATH ${first} first)
      install(FILES ${first} DESTINATION ${SKBUILD_METADATA_DIR}/licenses/bundled RENAME ${name})
    else()
      message(WARNING "No licence was found for ${name}: add it before you pass this wheel on")
    endif()
  endfunction()
  berth_install_licence(jansson doc/libjansson-dev/copyright)
  berth_install_licence(jpeg doc/libjpeg*turbo*/copyright)
  berth_install_licence(png doc/libpng-dev/copyright)
  berth_install_licence(pthreadpool doc/libpthreadpool-dev/copyright)
  berth_install_licence(xxhash doc/libxxhash-dev/copyright)
  berth_install_licence(openssl doc/libssl-dev/copyright)
  berth_install_licence(Apache-2.0 common-licenses/Apache-2.0)
  return()
endif()

install(TARGETS berth onnxruntime_ep_berth EXPORT berth INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(TARGETS berth_cli)
install(DIRECTORY include/berth TYPE INCLUDE)
install(FILES cli/berth.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
install(FILES cli/berth.service DESTINATION ${CMAKE_INSTALL_DATADIR}/berth)

set(cmake_folder ${CMAKE_INSTALL_LIBDIR}/cmake/berth)
install(EXPORT berth NAMESPACE berth:: FILE berth-config.cmake DESTINATION ${cmake_folder})
write_basic_package_version_file(berth-config-version.cmake COMPATIBILITY SameMinorVersion)
install(FILES ${PROJECT_BINARY_DIR}/berth-config-version.cmake DESTINATION ${cmake_folder})

# Relative to the file itself, so that `cmake --install --prefix` can put it anywhere.
file(RELATIVE_PATH lib_to_include ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/berth.pc.in berth.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/berth.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

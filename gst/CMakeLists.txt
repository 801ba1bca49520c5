pkg_check_modules(gstreamer IMPORTED_TARGET gstreamer-video-1.0 gstreamer-allocators-1.0)
if(NOT gstreamer_FOUND)
  return()
endif()

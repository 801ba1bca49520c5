add_library(frame_cases STATIC cases.c)
target_include_directories(frame_cases PUBLIC ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/tests
  PRIVATE ${PROJECT_SOURCE_DIR}/src)
# AVX-512's sixteen lanes, on any CPU.
berth_add_frame_variant(frame_cases wide -DBERTH_PORTABLE_LANES=16)

berth_add_test(frame SOURCES test_frame.c LIBRARIES frame_cases berth_base)

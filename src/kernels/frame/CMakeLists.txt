# Compiles frame conversion as another variant, and links it into a target and its users.
function(berth_add_frame_variant target variant)
  set(sources bilinear convert filtered write)
  list(TRANSFORM sources REPLACE ".+" ${PROJECT_SOURCE_DIR}/src/kernels/frame/\\0.c)
  add_library(berth_frame_${variant} STATIC ${sources})
  target_include_directories(berth_frame_${variant} PRIVATE ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
  target_compile_definitions(berth_frame_${variant} PRIVATE BERTH_VARIANT=${variant})
  # Its loops are vectorised by hand: -O3 would only make libberth larger.
  target_compile_options(berth_frame_${variant} PRIVATE $<$<CONFIG:Release>:-O2> -ffp-contract=off -Wno-psabi ${ARGN})
  target_link_libraries(${target} PUBLIC berth_frame_${variant})
endfunction()

berth_add_frame_variant(berth_base portable -DBERTH_PORTABLE_LANES=4)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  # F16C is older than AVX2 and FMA, and in every CPU that has them.
  berth_add_frame_variant(berth_base avx2 -mavx2 -mfma -mf16c)
  berth_add_frame_variant(berth_base avx512 -mavx512f -mavx512bw -mavx512dq -mavx512vl -mfma)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  berth_add_frame_variant(berth_base neon)
endif()

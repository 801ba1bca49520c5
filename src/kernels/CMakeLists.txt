# What every instruction set has.
set(BERTH_KERNEL_SOURCES
  convert copy depthwise gather gemm_f32 gemv map mixed planes pool quantized reduce table tile_pass winograd
  CACHE INTERNAL "")

# berth_add_kernel_variant(TARGET VARIANT SOURCES names... FLAGS flags...) compiles files of cpu/ as
# another variant, and adds them to the target.
function(berth_add_kernel_variant target variant)
  cmake_parse_arguments(PARSE_ARGV 2 arg "" "" "SOURCES;FLAGS")
  set(sources ${arg_SOURCES})
  list(TRANSFORM sources REPLACE ".+" ${PROJECT_SOURCE_DIR}/src/kernels/cpu/\\0.c)
  add_library(berth_kernels_${variant} OBJECT ${sources})
  target_include_directories(berth_kernels_${variant} PRIVATE ${PROJECT_SOURCE_DIR}/src)
  target_compile_definitions(berth_kernels_${variant} PRIVATE BERTH_VARIANT=${variant})
  # Vectors never cross a call, so their calling convention doesn't matter.
  target_compile_options(berth_kernels_${variant} PRIVATE -fno-math-errno -ffp-contract=off -Wno-psabi ${arg_FLAGS})
  target_sources(${target} PRIVATE $<TARGET_OBJECTS:berth_kernels_${variant}>)
endfunction()

add_library(berth_kernels STATIC dispatch.c)
target_include_directories(berth_kernels PUBLIC ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(berth_kernels PUBLIC m)

berth_add_kernel_variant(berth_kernels portable SOURCES ${BERTH_KERNEL_SOURCES} gemm_u8 FLAGS -DBERTH_PORTABLE_LANES=4)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(avx2 -mavx2 -mfma -mprfchw)
  set(avx512 -mavx512f -mavx512bw -mavx512dq -mavx512vl -mfma -mprfchw)
  berth_add_kernel_variant(berth_kernels avx2 SOURCES ${BERTH_KERNEL_SOURCES} gemm_i16 FLAGS ${avx2})
  berth_add_kernel_variant(berth_kernels avx_vnni SOURCES gemm_i16 gemm_u8 FLAGS ${avx2} -mavxvnni -DBERTH_BASE_VARIANT=avx2)
  berth_add_kernel_variant(berth_kernels avx512 SOURCES ${BERTH_KERNEL_SOURCES} gemm_i16 FLAGS ${avx512})
  berth_add_kernel_variant(berth_kernels avx512_vnni SOURCES gemm_i16 gemm_u8 FLAGS ${avx512} -mavx512vnni -DBERTH_BASE_VARIANT=avx512)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  berth_add_kernel_variant(berth_kernels neon SOURCES ${BERTH_KERNEL_SOURCES})
endif()

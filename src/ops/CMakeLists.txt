# The engine: all that runs a model, with nothing of ORT. Its user also links berth_base.
add_library(berth_engine STATIC
  cpu/batches.c
  cpu/choose.c
  cpu/constants.c
  cpu/convolve.c
  cpu/scheduler.c
  cpu/engine.c
  cpu/image.c
  cpu/job.c
  cpu/map.c
  cpu/map_quantized.c
  cpu/matrix.c
  cpu/pack.c
  cpu/planes.c
  cpu/rows.c
  cpu/window.c
  cpu/winograd.c
  gpu/autotune.c
  gpu/benchmark.c
  gpu/constants.c
  gpu/cublas.c
  gpu/cudnn.c
  gpu/engine.c
  gpu/excite.c
  gpu/fold_copies.c
  gpu/gemm.c
  gpu/gemm_direct.c
  gpu/gemm_tiled.c
  gpu/halves.c
  gpu/issue.c
  gpu/launch.c
  gpu/library.c
  gpu/plan_benchmark.c
  gpu/product.c
  gpu/sequence.c
  gpu/tensor_maps.c
  gpu/tuning.c
  gpu/verify.c
  integer_numerics.c
  numerics.c
  plan.c
  program.c
  workspace.c
  ../graph/bands.c
  ../graph/fusion.c
  ../graph/graph.c
  ../graph/layout.c
  ../graph/lower/attention.c
  ../graph/lower/blocks.c
  ../graph/lower/convolution.c
  ../graph/lower/elementwise.c
  ../graph/lower/map.c
  ../graph/lower/matrix.c
  ../graph/lower/movement.c
  ../graph/lower/normalization.c
  ../graph/lower/pooling.c
  ../graph/lower/quantization.c
  ../graph/lower/reduction.c
  ../graph/lower/resize.c
  ../graph/lower/shape.c
  ../graph/lower/window.c
  ../graph/operator.c
  ../graph/partition.c
  ../graph/planner.c
  ../graph/pool.c
  ../graph/qlinear.c
  ../graph/quantized_graph.c
  ../graph/schedule.c
  ../graph/scratch.c
  ../graph/storage.c
  ../graph/tables.c
  ../graph/tensor.c)
target_link_libraries(berth_engine PUBLIC berth_kernels berth_weights)
# Tables of operators leave out the fields that they have no use for.
target_compile_options(berth_engine PRIVATE -Wno-missing-field-initializers)
berth_embed_gpu_module(step berth_engine gpu/engine.c)
berth_embed_gpu_module(tiled berth_engine gpu/verify.c)

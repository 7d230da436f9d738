reprise_layer(ops
  USES reprise_collective reprise_random DNNL::dnnl glog::glog ZLIB::ZLIB
  # In CMake 3.25 CUDA::nvrtc also links the driver's library, which a machine with no GPU lacks.
  CUDA_USES CUDA::cudart CUDA::cublasLt ${CUDA_nvrtc_LIBRARY} CUDNN::frontend)

# Adds the files of one folder. The CUDA ones count only in a build with that backend.
function(reprise_family)
  cmake_parse_arguments(PARSE_ARGV 0 arg "" "" "SOURCES;CUDA_SOURCES")
  target_sources(reprise_ops PRIVATE ${arg_SOURCES})
  if(REPRISE_CUDA)
    target_sources(reprise_ops PRIVATE ${arg_CUDA_SOURCES})
  endif()
endfunction()

foreach(family attention autodiff base codegen convolution elementwise epilogue formula fusion index_check
               indexing kernel libraries loss matmul norm optimizer passes reduce resampling rows view)
  add_subdirectory(${family})
endforeach()

# Neither changes a result. They let loops with a square root or a comparison use vectors.
set_source_files_properties(attention/cpu.cpp codegen/cpu_program.cpp codegen/expression.cpp
                            loss/cpu.cpp resampling/cpu.cpp rows/cpu.cpp
  PROPERTIES COMPILE_OPTIONS "-fno-math-errno;-fno-trapping-math" SKIP_PRECOMPILE_HEADERS ON)
# Products take half the time with fused multiply-adds, and oneDNN's bits follow the processor too.
set_source_files_properties(attention/cpu_panel.cpp convolution/cpu_depthwise.cpp
                            codegen/cpu_math.cpp matmul/cpu_skinny.cpp
  PROPERTIES COMPILE_OPTIONS "-ffp-contract=fast;-fno-math-errno;-fno-trapping-math" SKIP_PRECOMPILE_HEADERS ON)
# It only describes graphs to cuDNN, and full optimization of the frontend doubles its compile time.
set_source_files_properties(libraries/cudnn.cpp PROPERTIES
  COMPILE_OPTIONS -Og SKIP_PRECOMPILE_HEADERS ON)

# Embeds the headers of generated kernels, under the names by which they are included.
foreach(path ops/codegen/elements.cuh ops/convolution/cuda_direct.cuh
             ops/convolution/cuda_grouped.cuh ops/convolution/cuda_tiles.cuh
             ops/codegen/cuda_add_parts.cuh ops/codegen/cuda_batch.cuh
             ops/codegen/cuda_flat.cuh ops/codegen/cuda_strips.cuh
             ops/codegen/cuda_table.cuh ops/codegen/cuda_tile.cuh ops/codegen/cuda_values.cuh
             ops/epilogue/cuda_hopper.cuh ops/epilogue/cuda_hopper_instructions.cuh
             ops/epilogue/cuda_left_box.cuh ops/epilogue/cuda_prologue.cuh
             ops/epilogue/cuda_small.cuh ops/epilogue/cuda_staged.cuh
             ops/matmul/small_operands.h ops/matmul/small_tile.cuh
             ops/codegen/scalar.h src/random/philox.h)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/${path}")
  file(READ "${PROJECT_SOURCE_DIR}/${path}" text)
  string(REGEX REPLACE "^src/" "" name "${path}")
  string(APPEND embedded_names "\"${name}\", ")
  string(APPEND embedded_texts "R\"embedded(${text})embedded\", ")
endforeach()
configure_file(codegen/embedded_headers.h.in generated/ops/codegen/embedded_headers.h @ONLY)
target_include_directories(reprise_ops PRIVATE "${CMAKE_CURRENT_BINARY_DIR}/generated")

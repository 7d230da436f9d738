reprise_layer(ops
  SOURCES
    autodiff/gradients.cpp
    elementwise/arithmetic.cpp elementwise/copy.cpp elementwise/cpu.cpp elementwise/dropout.cpp
    elementwise/elementwise.cpp elementwise/expression.cpp elementwise/formula.cpp
    elementwise/unary.cpp
    kernel/operands.cpp kernel/walk.cpp
    loss/cpu.cpp loss/loss.cpp
    matmul/cpu.cpp matmul/matmul.cpp
    optimizer/adamw.cpp optimizer/setup.cpp optimizer/sgd.cpp
    reduce/cpu.cpp reduce/reduce.cpp
    view/view.cpp
  USES reprise_runtime reprise_random DNNL::dnnl glog::glog OpenMP::OpenMP_CXX
  CUDA_SOURCES
    elementwise/cuda.cpp elementwise/cuda_source.cpp loss/cuda.cu matmul/cuda.cpp reduce/cuda.cu
  # In CMake 3.25 CUDA::nvrtc also links the driver's library, which a machine with no GPU lacks.
  CUDA_USES CUDA::cudart CUDA::cublasLt ${CUDA_nvrtc_LIBRARY})

# Neither changes a result. They let loops with a square root or a comparison use vectors.
set_source_files_properties(elementwise/expression.cpp PROPERTIES
                            COMPILE_OPTIONS "-fno-math-errno;-fno-trapping-math")

# Embeds the headers of generated kernels, under the names by which they are included.
foreach(path ops/elementwise/cuda_template.cuh ops/elementwise/scalar.h src/random/philox.h)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/${path}")
  file(READ "${PROJECT_SOURCE_DIR}/${path}" text)
  string(REGEX REPLACE "^src/" "" name "${path}")
  string(APPEND embedded_names "\"${name}\", ")
  string(APPEND embedded_texts "R\"embedded(${text})embedded\", ")
endforeach()
configure_file(elementwise/embedded_headers.h.in generated/ops/elementwise/embedded_headers.h @ONLY)
target_include_directories(reprise_ops PRIVATE "${CMAKE_CURRENT_BINARY_DIR}/generated")

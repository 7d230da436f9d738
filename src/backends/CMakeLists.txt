# The driver's own library is not linked, so programs start on a machine that has none. The math
# libraries are named for their headers and their folders: cuda/math_libraries.cpp loads them.
reprise_layer(backends
  SOURCES forks.cpp host_memory.cpp measurement.cpp cpu/backend.cpp cpu/ceilings.cpp
          cpu/properties.cpp cpu/replayer.cpp cpu/stream.cpp
  USES reprise_memory Threads::Threads
  CUDA_SOURCES cuda/allocators.cpp cuda/backend.cpp cuda/captured_nodes.cpp cuda/ceilings.cpp
               cuda/check.cpp cuda/copier.cpp cuda/cupti_library.cpp cuda/current_device.cpp
               cuda/driver.cpp cuda/event.cpp cuda/graph_fills.cu
               cuda/inventory.cpp cuda/library_check.cpp cuda/location.cpp cuda/math_libraries.cpp
               cuda/nvml.cpp cuda/nvtx.cpp cuda/process_end.cpp cuda/replayer.cpp cuda/spin.cu
               cuda/stream.cpp cuda/timeline.cpp cuda/tracer.cpp
  CUDA_USES CUDA::cudart CUDA::cublas CUDA::cublasLt CUDA::curand CUDNN::cudnn ${CMAKE_DL_LIBS})

# A processor reaches its ceiling only with fused multiply-adds, and only in optimized code.
set_source_files_properties(cpu/ceilings.cpp PROPERTIES
  COMPILE_OPTIONS "-ffp-contract=fast;$<$<CONFIG:Debug>:-O2>" SKIP_PRECOMPILE_HEADERS ON)
if(REPRISE_CUDA)
  # Some installers of the toolkit keep CUPTI's headers apart from the others.
  set_source_files_properties(cuda/cupti_library.cpp cuda/tracer.cpp PROPERTIES
    COMPILE_OPTIONS "-idirafter${CUDAToolkit_LIBRARY_ROOT}/extras/CUPTI/include")
endif()

set(cpu_sources backend.cpp host_memory.cpp properties.cpp replayer.cpp stream.cpp)
set(cuda_sources allocators.cpp backend.cpp check.cpp copier.cpp current_device.cpp driver.cpp
                 event.cpp inventory.cpp library_check.cpp location.cpp replayer.cpp spin.cu
                 stream.cpp timeline.cpp)
list(TRANSFORM cpu_sources PREPEND ../cpu/)
list(TRANSFORM cuda_sources PREPEND ../cuda/)

# The driver's own library is not linked, so programs start on a machine that has none.
reprise_layer(device
  SOURCES device.cpp device_id.cpp device_state.cpp inventory.cpp recording_mark.cpp stream.cpp
          stream_set.cpp ${cpu_sources}
  USES reprise_memory OpenMP::OpenMP_CXX Threads::Threads
  CUDA_SOURCES ${cuda_sources}
  CUDA_USES CUDA::cudart CUDA::cublas CUDA::cublasLt CUDA::curand CUDNN::cudnn)

# It calls the public API alone, and so names no layer: whatever links it brings the device layer.
reprise_layer(c_api
  SOURCES closures.cpp devices.cpp handles.cpp profiles.cpp programs.cpp status.cpp tensors.cpp
          text.cpp
  CUDA_SOURCES streams_cuda.cpp
  CUDA_USES CUDA::cudart CUDNN::cudnn)

reprise_layer(random
  SOURCES draw.cpp fills.cpp kernels_cpu.cpp
  USES reprise_execute
  CUDA_SOURCES kernels_cuda.cu)

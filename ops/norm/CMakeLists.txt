reprise_family(SOURCES affine.cpp batch_norm.cpp batch_norm_cpu.cpp layer_norm.cpp layer_norm_cpu.cpp
               CUDA_SOURCES batch_norm_cuda.cu layer_norm_cuda.cu)

reprise_family(SOURCES affine.cpp batch_norm.cpp group_norm.cpp layer_norm.cpp statistics_cpu.cpp
               CUDA_SOURCES statistics_cuda.cu)

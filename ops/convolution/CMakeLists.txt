reprise_family(SOURCES convolution.cpp cpu.cpp direct.cpp folding.cpp
               CUDA_SOURCES cuda.cpp direct_cuda.cpp)

reprise_family(SOURCES convolution.cpp cpu.cpp folding.cpp
               CUDA_SOURCES cuda.cpp)

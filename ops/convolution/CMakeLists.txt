reprise_family(SOURCES convolution.cpp cpu.cpp
               CUDA_SOURCES cuda.cpp)

reprise_family(SOURCES cpu.cpp matmul.cpp
               CUDA_SOURCES cuda.cpp padding.cpp small_cuda.cu)

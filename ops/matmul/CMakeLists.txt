reprise_family(SOURCES cpu.cpp cpu_skinny.cpp matmul.cpp
               CUDA_SOURCES cuda.cpp padding.cpp small_cuda.cu)

reprise_family(SOURCES cpu.cpp cpu_skinny.cpp einsum.cpp einsum_equation.cpp matmul.cpp small.cpp
               CUDA_SOURCES cuda.cpp padding.cpp small_cuda.cu unaligned_cuda.cu)

reprise_family(SOURCES cpu.cpp loss.cpp pointwise.cpp
               CUDA_SOURCES cuda.cu)

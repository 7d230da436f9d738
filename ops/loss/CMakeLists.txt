reprise_family(SOURCES cpu.cpp loss.cpp
               CUDA_SOURCES cuda.cu)

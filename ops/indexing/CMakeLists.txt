reprise_family(SOURCES cpu.cpp indexing.cpp
               CUDA_SOURCES cuda.cu)

reprise_family(SOURCES cpu.cpp reduce.cpp
               CUDA_SOURCES cuda.cu)

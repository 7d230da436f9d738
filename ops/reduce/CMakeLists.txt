reprise_family(SOURCES cpu.cpp reduce.cpp tabular.cpp
               CUDA_SOURCES cuda.cu)

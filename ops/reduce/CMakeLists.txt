reprise_family(SOURCES cpu.cpp nodes.cpp reduce.cpp tabular.cpp
               CUDA_SOURCES cuda.cu)

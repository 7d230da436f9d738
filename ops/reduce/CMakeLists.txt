reprise_family(SOURCES composed.cpp cpu.cpp nodes.cpp reduce.cpp tabular.cpp
               CUDA_SOURCES cuda.cu)

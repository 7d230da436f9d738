reprise_family(SOURCES cpu.cpp rows.cpp
               CUDA_SOURCES softmax.cu)

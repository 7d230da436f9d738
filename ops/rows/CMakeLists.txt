reprise_family(SOURCES cpu.cpp rows.cpp sort.cpp
               CUDA_SOURCES cumsum.cu softmax.cu top_k.cu)

reprise_family(SOURCES cpu.cpp flip.cpp indexing.cpp selection.cpp
               CUDA_SOURCES cuda.cu)

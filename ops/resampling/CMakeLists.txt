reprise_family(SOURCES cpu.cpp resampling.cpp
               CUDA_SOURCES cuda.cu)

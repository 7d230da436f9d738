reprise_family(SOURCES attention.cpp fused.cpp
               CUDA_SOURCES cuda.cpp)

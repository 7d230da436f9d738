reprise_family(SOURCES fused_matmul.cpp CUDA_SOURCES cuda.cpp hopper.cpp small.cpp)

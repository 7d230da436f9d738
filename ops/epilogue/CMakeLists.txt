reprise_family(SOURCES fused_matmul.cpp matmul_with_prologue.cpp
               CUDA_SOURCES cuda.cpp frames.cpp hopper.cpp prologue_cuda.cpp small.cpp)

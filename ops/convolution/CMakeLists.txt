reprise_family(SOURCES convolution.cpp cpu.cpp cpu_depthwise.cpp cpu_unfolded.cpp direct.cpp
                       folding.cpp
               CUDA_SOURCES cuda.cpp direct_cuda.cpp)

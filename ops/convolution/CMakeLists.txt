reprise_family(SOURCES convolution.cpp cpu.cpp cpu_depthwise.cpp cpu_unfolded.cpp
               CUDA_SOURCES cuda.cpp cudnn.cpp direct.cpp generated_cuda.cpp grouped.cpp
                            patches_cuda.cu tiles.cpp with_statistics_cuda.cpp)

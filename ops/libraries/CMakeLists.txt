reprise_family(CUDA_SOURCES cuda_tuning.cpp cudnn.cpp)

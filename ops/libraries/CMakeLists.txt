reprise_family(SOURCES tuned_ranges.cpp
               CUDA_SOURCES cuda_tuning.cpp cudnn.cpp)

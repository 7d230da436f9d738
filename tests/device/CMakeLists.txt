reprise_test(device SOURCES conformance_test.cpp open_test.cpp USES reprise_device
             CUDA_SOURCES cuda_test.cpp math_libraries_cuda_test.cpp)

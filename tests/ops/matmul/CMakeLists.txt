reprise_test(ops-matmul SOURCES behavior_test.cpp cache_test.cpp cases.cpp cpu_test.cpp
             USES reprise_op_cases
             CUDA_SOURCES cuda_faults_test.cpp small_cuda_test.cpp)

reprise_test(ops-elementwise SOURCES behavior_test.cpp cases.cpp cpu_math_test.cpp
                                     cpu_tiles_test.cpp
             USES reprise_op_cases
             CUDA_SOURCES cuda_source_test.cpp early_launch_cuda_test.cpp)

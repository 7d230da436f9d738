reprise_test(ops-passes SOURCES carried_casts_test.cpp disk_cache_test.cpp memory_test.cpp
                             passes_test.cpp patterns_test.cpp random_steps_test.cpp stages_test.cpp
             USES reprise_io reprise_op_arrays
             CUDA_SOURCES cuda_kernels_test.cpp epilogues_cuda_test.cpp)

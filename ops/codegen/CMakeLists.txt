reprise_family(SOURCES batch.cpp cpu.cpp cpu_math.cpp cpu_program.cpp disk_cache.cpp elementwise.cpp
                       expression.cpp
               CUDA_SOURCES batch_cuda.cpp compiler.cpp cuda.cpp cuda_source.cpp cuda_stage.cpp
                            cuda_tiling.cpp jit.cpp)

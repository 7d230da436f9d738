reprise_family(SOURCES cpu.cpp cpu_math.cpp cpu_program.cpp disk_cache.cpp elementwise.cpp
                       expression.cpp
               CUDA_SOURCES compiler.cpp cuda.cpp cuda_source.cpp cuda_tiling.cpp jit.cpp)

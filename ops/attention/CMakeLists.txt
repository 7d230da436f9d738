reprise_family(SOURCES attention.cpp cpu.cpp cpu_panel.cpp expansion.cpp fused.cpp
               CUDA_SOURCES blind_queries_cuda.cu cuda.cpp)

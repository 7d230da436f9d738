reprise_family(SOURCES arithmetic.cpp copy.cpp cpu.cpp dropout.cpp elementwise.cpp expression.cpp formula.cpp unary.cpp
               CUDA_SOURCES cuda.cpp cuda_source.cpp)

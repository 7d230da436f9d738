reprise_family(SOURCES arithmetic.cpp binary.cpp copy.cpp cpu.cpp dropout.cpp elementwise.cpp
                       expression.cpp formula.cpp logic.cpp order.cpp positions.cpp promotion.cpp
                       unary.cpp ../loss/pointwise.cpp
               CUDA_SOURCES cuda.cpp cuda_source.cpp)

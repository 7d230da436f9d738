reprise_family(SOURCES arithmetic.cpp binary.cpp copy.cpp cpu.cpp cpu_math.cpp cpu_program.cpp
                       derivatives.cpp dropout.cpp elementwise.cpp expression.cpp formula.cpp
                       in_place.cpp logic.cpp order.cpp positions.cpp promotion.cpp
                       unary.cpp ../loss/pointwise.cpp
               CUDA_SOURCES cuda.cpp cuda_source.cpp cuda_tiling.cpp)

reprise_family(SOURCES arithmetic.cpp binary.cpp dropout.cpp factories.cpp in_place.cpp logic.cpp
                       positions.cpp promotion.cpp unary.cpp)

reprise_family(SOURCES copy.cpp derivatives.cpp formula.cpp)

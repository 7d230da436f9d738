reprise_family(SOURCES operands.cpp order.cpp precision.cpp)

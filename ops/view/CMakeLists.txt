reprise_family(SOURCES join.cpp pieces.cpp split.cpp view.cpp)

reprise_family(SOURCES axes.cpp join.cpp pieces.cpp split.cpp view.cpp)

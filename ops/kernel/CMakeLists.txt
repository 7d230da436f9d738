reprise_family(SOURCES walk.cpp)

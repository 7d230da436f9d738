reprise_family(SOURCES view.cpp)

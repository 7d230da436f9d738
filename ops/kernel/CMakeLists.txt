reprise_family(SOURCES index_map.cpp)

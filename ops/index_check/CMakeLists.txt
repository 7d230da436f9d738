reprise_family(SOURCES fault_flag.cpp index_guard.cpp)

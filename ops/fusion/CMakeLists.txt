reprise_family(SOURCES batches.cpp copies.cpp elementwise_fusion.cpp index_checks.cpp loop.cpp
                       loop_alignment.cpp recomputation.cpp)

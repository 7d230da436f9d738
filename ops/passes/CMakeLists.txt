reprise_family(SOURCES copies.cpp elementwise_fusion.cpp loop.cpp index_checks.cpp loss_fusion.cpp
                       loop_alignment.cpp passes.cpp matmul_sums.cpp recomputation.cpp shared_values.cpp)

reprise_family(SOURCES batches.cpp copies.cpp dropped_activations.cpp elementwise_fusion.cpp
                       index_checks.cpp kept_parts.cpp loop.cpp loop_alignment.cpp
                       matmul_epilogues.cpp packed_masks.cpp recomputation.cpp)

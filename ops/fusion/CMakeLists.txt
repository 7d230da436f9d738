reprise_family(SOURCES batches.cpp carried_casts.cpp convolution_statistics.cpp copies.cpp
                       dropped_activations.cpp elementwise_fusion.cpp index_checks.cpp
                       kept_parts.cpp loop.cpp loop_alignment.cpp matmul_epilogues.cpp
                       matmul_prologues.cpp packed_masks.cpp recomputation.cpp)

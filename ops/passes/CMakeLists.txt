reprise_family(SOURCES chunked_loss.cpp constants.cpp epilogues.cpp expansion.cpp
                       forwarded_copies.cpp idle_taps.cpp key_heads.cpp loss_fusion.cpp masks.cpp
                       matching.cpp matmul_sums.cpp padded_matmuls.cpp passes.cpp replacement.cpp
                       score_chains.cpp shared_results.cpp sibling_matmuls.cpp stacked_rows.cpp
                       sunk_joins.cpp thin_images.cpp widening.cpp written_attention.cpp)

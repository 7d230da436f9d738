reprise_family(SOURCES backward_pass.cpp custom_op.cpp gradient_sum.cpp gradients.cpp
                       history_tape.cpp)

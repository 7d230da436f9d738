reprise_test(ops-indexing SOURCES behavior_test.cpp cases.cpp dynamic_slices_test.cpp
             USES reprise_op_cases)

reprise_test(ops-resampling SOURCES cases.cpp USES reprise_op_cases)

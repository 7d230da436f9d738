reprise_test(ops-convolution SOURCES cases.cpp USES reprise_op_cases)

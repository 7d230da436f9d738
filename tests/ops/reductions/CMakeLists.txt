reprise_test(ops-reductions SOURCES cases.cpp USES reprise_op_cases)

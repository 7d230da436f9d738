reprise_test(ops-matmul SOURCES cases.cpp USES reprise_op_cases)

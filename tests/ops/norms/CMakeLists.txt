reprise_test(ops-norms SOURCES cases.cpp norms_test.cpp USES reprise_op_cases)

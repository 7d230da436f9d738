reprise_test(ops-losses SOURCES cases.cpp USES reprise_op_cases)

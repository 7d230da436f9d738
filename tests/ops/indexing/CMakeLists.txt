reprise_test(ops-indexing SOURCES behavior_test.cpp cases.cpp USES reprise_op_cases)

reprise_test(ops-views SOURCES behavior_test.cpp cases.cpp USES reprise_op_cases)

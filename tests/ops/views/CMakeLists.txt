reprise_test(ops-views SOURCES cases.cpp USES reprise_op_cases)

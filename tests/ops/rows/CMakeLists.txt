reprise_test(ops-rows SOURCES behavior_test.cpp cases.cpp cpu_test.cpp USES reprise_op_cases)

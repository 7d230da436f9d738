reprise_test(ops-optimizers SOURCES optimizers_test.cpp USES reprise_op_arrays)

reprise_test(memory SOURCES heap_test.cpp pool_test.cpp USES reprise_memory)

reprise_test(io SOURCES idx_test.cpp USES reprise_io)

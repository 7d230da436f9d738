reprise_test(nn SOURCES layers_test.cpp USES Reprise::reprise)

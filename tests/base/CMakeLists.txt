reprise_test(base SOURCES file_test.cpp layout_test.cpp text_test.cpp USES reprise_base)

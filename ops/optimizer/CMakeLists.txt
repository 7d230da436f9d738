reprise_family(SOURCES adamw.cpp setup.cpp sgd.cpp)

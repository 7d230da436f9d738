reprise_test(graph
  SOURCES gradients_test.cpp graphs.cpp passes_test.cpp plan_test.cpp verifier_test.cpp
  USES reprise_graph)

reprise_layer(graph
  SOURCES accesses.cpp dead_nodes.cpp dependences.cpp fusion.cpp gradients.cpp lifetimes.cpp
          memory_planner.cpp names.cpp plan.cpp printing.cpp scheduler.cpp verifier.cpp
  USES reprise_base)

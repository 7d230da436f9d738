reprise_layer(graph
  SOURCES accesses.cpp dead_nodes.cpp dependences.cpp fusion.cpp gradients.cpp in_place.cpp lifetimes.cpp
          memory_planner.cpp names.cpp plan.cpp printing.cpp 
          rematerialization.cpp reordering.cpp scheduler.cpp uses.cpp verifier.cpp
  USES reprise_base)

reprise_layer(graph
  SOURCES ir/accesses.cpp ir/dependences.cpp ir/gradients.cpp ir/uses.cpp lower/in_place.cpp
          lower/rematerialization.cpp lower/reordering.cpp plan/lifetimes.cpp
          plan/memory_planner.cpp plan/plan.cpp plan/printing.cpp plan/scheduler.cpp
          rewrite/dead_nodes.cpp rewrite/fusion.cpp rewrite/names.cpp verify/verifier.cpp
  USES reprise_base)

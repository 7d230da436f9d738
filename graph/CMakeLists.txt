reprise_layer(graph
  SOURCES ir/accesses.cpp ir/dependences.cpp ir/gradients.cpp ir/import.cpp ir/listing.cpp
          ir/node_order.cpp ir/uses.cpp ir/value_graph.cpp ir/views.cpp lower/buffers.cpp
          lower/dead_nodes.cpp lower/in_place.cpp lower/names.cpp lower/rematerialization.cpp
          lower/reordering.cpp plan/lifetimes.cpp plan/memory_planner.cpp plan/plan.cpp
          plan/printing.cpp plan/scheduler.cpp plan/stages.cpp rewrite/dead_ops.cpp
          rewrite/shared_values.cpp verify/values.cpp verify/verifier.cpp
  USES reprise_base)

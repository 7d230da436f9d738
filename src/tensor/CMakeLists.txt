reprise_layer(tensor
  SOURCES byte_ops.cpp byte_set.cpp gradient_mode.cpp gradient_note.cpp history.cpp node.cpp
          recorded_writes.cpp shared_memory.cpp storage.cpp validity.cpp view_base.cpp writes.cpp
  USES reprise_device reprise_graph)

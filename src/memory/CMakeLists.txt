reprise_layer(memory
  SOURCES free_list.cpp heap.cpp ledger.cpp pending_writes.cpp pool.cpp quarantine.cpp
          report.cpp reservation.cpp scratch_stack.cpp staging_ring.cpp
  USES reprise_base)

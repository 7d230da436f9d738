reprise_layer(timing
  SOURCES clock_watch.cpp step_gap.cpp step_timer.cpp step_trace.cpp stopwatch.cpp
  USES reprise_device reprise_graph)

reprise_layer(profile
  SOURCES profiler.cpp statistics.cpp
  USES reprise_runtime reprise_report)

reprise_layer(profile
  SOURCES assembly.cpp blend.cpp merge.cpp profiler.cpp readings.cpp statistics.cpp
  USES reprise_collective reprise_report)

reprise_layer(profile
  SOURCES assembly.cpp profiler.cpp readings.cpp statistics.cpp
  USES reprise_runtime reprise_report)

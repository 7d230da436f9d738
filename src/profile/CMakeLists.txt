reprise_layer(profile
  SOURCES json.cpp profiler.cpp statistics.cpp table.cpp
  USES reprise_runtime nlohmann_json::nlohmann_json)

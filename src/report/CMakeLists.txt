reprise_layer(report
  SOURCES json.cpp memory_use.cpp roofline.cpp rows.cpp table.cpp timeline.cpp
  USES reprise_base nlohmann_json::nlohmann_json)

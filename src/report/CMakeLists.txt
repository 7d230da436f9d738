reprise_layer(report
  SOURCES csv.cpp diff.cpp dot.cpp findings.cpp json.cpp json_output.cpp memory_use.cpp noise.cpp
          reader.cpp render.cpp roofline.cpp rows.cpp table.cpp terminal.cpp timeline.cpp trace.cpp
          validation.cpp
  USES reprise_base nlohmann_json::nlohmann_json)

add_subdirectory(page)
target_sources(reprise_report PRIVATE html.cpp)
target_link_libraries(reprise_report PRIVATE reprise_page)

reprise_layer(report
  SOURCES json.cpp memory_use.cpp roofline.cpp rows.cpp table.cpp timeline.cpp
  USES reprise_base nlohmann_json::nlohmann_json)

add_subdirectory(page)
target_sources(reprise_report PRIVATE html.cpp)
target_link_libraries(reprise_report PRIVATE reprise_page)

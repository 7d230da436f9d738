reprise_test(report SOURCES analyses_test.cpp formats_test.cpp
             USES reprise_report nlohmann_json::nlohmann_json)
target_compile_definitions(test-report PRIVATE "REPRISE_TEST_FOLDER=\"${CMAKE_CURRENT_SOURCE_DIR}\"")

if(REPRISE_TOOL)
  target_sources(test-report PRIVATE tool_test.cpp ../programs/process.cpp)
  add_dependencies(test-report reprise)
endif()

# It reads the source tree, so it is not named test-*: those programs must run on their own.
reprise_program(check-project
  SOURCES layering.cpp pages.cpp project_test.cpp source_tree.cpp
  USES reprise_base GTest::gmock GTest::gtest_main)
target_compile_definitions(check-project PRIVATE "REPRISE_SOURCE_DIR=\"${PROJECT_SOURCE_DIR}\"")
add_test(NAME project COMMAND check-project)

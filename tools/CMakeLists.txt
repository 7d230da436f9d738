find_package(CLI11 2 REQUIRED)

reprise_program(reprise SOURCES commands.cpp main.cpp
                USES Reprise::device reprise_report CLI11::CLI11)
target_compile_definitions(reprise PRIVATE REPRISE_VERSION="${PROJECT_VERSION}")

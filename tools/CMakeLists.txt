find_package(CLI11 2 REQUIRED)

reprise_program(reprise SOURCES commands.cpp main.cpp
                USES reprise_device reprise_report CLI11::CLI11)
target_compile_definitions(reprise PRIVATE REPRISE_VERSION="${PROJECT_VERSION}")
# It calls no math library, and loading them would take most of its time.
target_link_options(reprise PRIVATE LINKER:--as-needed)

reprise_command_lines(main.cpp)

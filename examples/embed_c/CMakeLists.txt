# A project of its own, in C alone. CMAKE_PREFIX_PATH names an install of Reprise.

cmake_minimum_required(VERSION 3.25)
project(EmbedC LANGUAGES C)

find_package(Reprise 0.1 REQUIRED)
add_executable(embed-c main.c)
target_link_libraries(embed-c PRIVATE Reprise::c)
set_target_properties(embed-c PROPERTIES C_STANDARD 99 C_EXTENSIONS OFF)

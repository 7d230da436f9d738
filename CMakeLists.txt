cmake_minimum_required(VERSION 3.25)
project(Reprise VERSION 0.1.0 LANGUAGES CXX)

option(REPRISE_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(REPRISE_PROGRAMS "Build the examples and benchmarks" ${PROJECT_IS_TOP_LEVEL})
option(REPRISE_WERROR "Treat compiler warnings as errors" OFF)

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "The build type" FORCE)
endif()
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin")
list(APPEND CMAKE_MODULE_PATH "${PROJECT_SOURCE_DIR}/cmake")

include(Dependencies)
include(Layers)

add_subdirectory(src/base)
add_subdirectory(src/memory)
add_subdirectory(src/device)
add_subdirectory(graph)
add_subdirectory(src/runtime)
add_subdirectory(src/random)
add_subdirectory(src/profile)
add_subdirectory(ops)
add_subdirectory(src/nn)
add_subdirectory(src/io)

# Devices, closures, programs, random numbers and profiles, for a framework with its own kernels.
reprise_product(device LAYERS random profile)
# All of that, with ops, gradients, layers, optimizers and file readers.
reprise_product(reprise LAYERS random profile nn io)

if(REPRISE_PROGRAMS)
  add_subdirectory(models)
  add_subdirectory(examples)
  add_subdirectory(bench)
endif()
if(REPRISE_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()

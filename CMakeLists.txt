cmake_minimum_required(VERSION 3.25)
include("${CMAKE_CURRENT_LIST_DIR}/cmake/OwnCache.cmake")
reprise_enter_cache()
project(Reprise VERSION 0.1.0 LANGUAGES CXX)

option(REPRISE_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(REPRISE_PROGRAMS "Build the examples and benchmarks" ${PROJECT_IS_TOP_LEVEL})
option(REPRISE_TOOL "Build the reprise command" ${PROJECT_IS_TOP_LEVEL})
option(REPRISE_PYTHON "Build the Python package" OFF)
option(REPRISE_INSTALL "Make rules to install Reprise" ${PROJECT_IS_TOP_LEVEL})
option(REPRISE_FETCH "Let scripts/setup fetch the dependencies" ON)
option(REPRISE_PRECOMPILE "Precompile common headers, for a quicker full build" OFF)
option(REPRISE_UNITY "Compile files in groups, for a quicker full build" OFF)
option(REPRISE_WERROR "Treat compiler warnings as errors" OFF)

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "The build type" FORCE)
endif()
# A host project that names no build type would get a runtime many times slower.
add_compile_options("$<$<CONFIG:>:-O3>")
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin")
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/lib")
# Where the library that speaks to MPI is looked for, as in an install.
list(APPEND CMAKE_BUILD_RPATH "${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/reprise")
if(PROJECT_IS_TOP_LEVEL AND NOT DEFINED CMAKE_INSTALL_LIBDIR)
  set(CMAKE_INSTALL_LIBDIR lib CACHE PATH "Where libraries are installed")
endif()
set(REPRISE_ABI_VERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
# A host project may have modules of the same names.
list(PREPEND CMAKE_MODULE_PATH "${PROJECT_SOURCE_DIR}/cmake")

include(GNUInstallDirs)
include(Dependencies)
include(Collectives)
include(Layers)
# Each folder copies these variables as it is added.
reprise_leave_cache()

add_subdirectory(src/base)
add_subdirectory(src/memory)
add_subdirectory(src/backends)
add_subdirectory(src/device)
add_subdirectory(graph)
add_subdirectory(src/tensor)
add_subdirectory(src/debug)
add_subdirectory(src/record)
add_subdirectory(src/compile)
add_subdirectory(src/timing)
add_subdirectory(src/execute)
add_subdirectory(src/random)
add_subdirectory(src/collective)
add_subdirectory(src/report)
add_subdirectory(src/profile)
add_subdirectory(src/c_api)
add_subdirectory(ops)
add_subdirectory(src/nn)
add_subdirectory(src/io)

# Devices, closures, programs, random numbers, collectives and profiles, for a framework with its own
# kernels.
set(device_layers base memory backends device graph tensor debug record compile timing execute
                  random collective report page profile)
reprise_product(device reprise_device_shared reprise-device ${device_layers})
# All of that, with ops, gradients, layers, optimizers and file readers.
reprise_product(reprise reprise_shared reprise ${device_layers} ops nn io)
# A target that asks for both gets the larger alone.
set_target_properties(reprise_shared PROPERTIES
  INTERFACE_LINK_LIBRARIES_DIRECT_EXCLUDE Reprise::device)
if(REPRISE_CUDA)
  # The ops load cuBLASLt at the start. Its own cuBLAS must come with it, or else a framework that is
  # imported later would bring one of another release.
  target_link_options(reprise_shared PRIVATE
    "LINKER:--push-state,--no-as-needed,$<TARGET_FILE:CUDA::cublas>,--pop-state")
endif()
# The C API. It is a library of its own so that its name, like its ABI, stays from release to release.
reprise_product(c reprise_c_shared reprise-c c_api)
target_link_libraries(reprise_c_shared PRIVATE reprise_device_shared)
set_target_properties(reprise_c_shared PROPERTIES
  SOVERSION 1 VERSION 1.${PROJECT_VERSION} INTERFACE_COMPILE_FEATURES "")

if(REPRISE_PROGRAMS)
  add_subdirectory(models)
  add_subdirectory(examples)
  add_subdirectory(bench)
endif()
if(REPRISE_TOOL)
  add_subdirectory(tools)
endif()
if(REPRISE_PYTHON)
  add_subdirectory(python)
endif()
if(REPRISE_INSTALL)
  include(Install)
endif()
if(REPRISE_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
if(REPRISE_UNITY)
  include(Unity)
  reprise_unity("${PROJECT_SOURCE_DIR}")
endif()
reprise_leave_cache()

find_package(GTest REQUIRED CONFIG)
# conda's GoogleTest needs the newer libstdc++ that lies beside it, not the compiler's.
find_library(REPRISE_LIBSTDCXX libstdc++.so PATHS "${GTest_DIR}/../.." NO_DEFAULT_PATH)
mark_as_advanced(REPRISE_LIBSTDCXX)
if(REPRISE_LIBSTDCXX)
  target_link_libraries(GTest::gtest INTERFACE "${REPRISE_LIBSTDCXX}")
endif()

# As in the layers, whose internal headers the tests include.
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
# Programs and their precompiled header must agree in this, which CMake sets apart for programs.
set(CMAKE_POSITION_INDEPENDENT_CODE OFF)
# Optimizing GoogleTest's templates fully would take far longer than running them.
add_compile_options("$<$<AND:$<CONFIG:Release>,$<COMPILE_LANGUAGE:CXX>>:-Og>")
set(REPRISE_TEST_FLAGS "" CACHE STRING "A list of further compiler flags for the tests' own C++")
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:${REPRISE_TEST_FLAGS}>")

if(REPRISE_PRECOMPILE)
  reprise_precompiled(reprise_test_headers "${CMAKE_CURRENT_SOURCE_DIR}/support/precompiled.h")
  reprise_warnings(reprise_test_headers)
  target_link_libraries(reprise_test_headers PRIVATE GTest::gmock OpenMP::OpenMP_CXX)
endif()

# reprise_test(NAME ...) makes bin/test-NAME from the arguments of reprise_program, and one CTest
# test that runs it. One process for each suite starts CUDA once, not once for each case.
function(reprise_test name)
  reprise_program(test-${name} ${ARGN})
  target_include_directories(test-${name} PRIVATE "${PROJECT_SOURCE_DIR}")
  target_link_libraries(test-${name} PRIVATE GTest::gmock GTest::gtest_main OpenMP::OpenMP_CXX)
  reprise_use_precompiled(test-${name} reprise_test_headers)
  add_test(NAME ${name} COMMAND test-${name})
endfunction()

add_subdirectory(base)
add_subdirectory(memory)
add_subdirectory(device)
add_subdirectory(graph)
add_subdirectory(runtime)
add_subdirectory(report)
add_subdirectory(profile)
add_subdirectory(ops)
add_subdirectory(nn)
add_subdirectory(io)
add_subdirectory(fuzz)
add_subdirectory(faults)
add_subdirectory(checks)
add_subdirectory(endurance)
add_subdirectory(collective)
add_subdirectory(programs)
add_subdirectory(project)

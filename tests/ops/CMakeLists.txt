# Float64 arrays for references, and the tests that run on each family's table of cases.
add_library(reprise_op_arrays STATIC arrays.cpp)
add_library(reprise_op_cases OBJECT cases.cpp)
target_link_libraries(reprise_op_arrays PUBLIC reprise_ops GTest::gmock)
target_link_libraries(reprise_op_cases PUBLIC reprise_op_arrays)
reprise_warnings(reprise_op_arrays)
reprise_warnings(reprise_op_cases)

reprise_test(ops SOURCES behavior_test.cpp errors_test.cpp in_place_test.cpp second_order_test.cpp
             USES reprise_op_arrays reprise_profile)

foreach(family attention convolution elementwise indexing losses matmul norms optimizers passes
               reductions resampling rows shapes views)
  add_subdirectory(${family})
endforeach()
